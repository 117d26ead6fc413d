"""Recognition of well-known secret files by path alone. docs/secrets.md lists them."""

import os
import re

HOME_SECRET_PATHS = (
    *(".ssh", ".gnupg", ".password-store", ".pki", ".mozilla", ".thunderbird"),
    *(".aws", ".azure", ".kube", ".docker", ".oci", ".terraform.d/credentials.tfrc.json"),
    *(".netrc", ".pgpass", ".my.cnf", ".mylogin.cnf", ".git-credentials", ".vault-token"),
    *(".npmrc", ".yarnrc.yml", ".pypirc", ".gem/credentials", ".composer/auth.json"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gradle/gradle.properties"),
    *(".m2/settings.xml", ".m2/settings-security.xml", ".nuget/NuGet/NuGet.Config"),
    *(".s3cfg", ".boto", ".databrickscfg", ".kaggle", ".authinfo", ".msmtprc", ".env"),
    *(".bash_history", ".zsh_history", ".python_history", ".psql_history", ".mysql_history"),
    *(".claude.json", ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token"),
    *(".config/gcloud", ".config/gh", ".config/glab-cli", ".config/hub", ".config/github-copilot"),
    *(".config/git/credentials", ".config/rclone", ".config/doctl", ".config/op", ".config/sops"),
    *(".config/containers/auth.json", ".config/composer/auth.json", ".config/pypoetry/auth.toml"),
    *(".config/google-chrome", ".config/chromium", ".config/BraveSoftware"),
    *(".local/share/keyrings", ".local/share/kwalletd", ".local/share/python_keyring"),
    ".local/share/fish/fish_history",
)
"""Files and directories that hold credentials, relative to a home directory."""

_SECRET_FILE_NAMES = frozenset(
    (
        *(".envrc", ".flaskenv", ".dev.vars", ".secrets", ".secret", ".htpasswd", ".htdigest"),
        *(".netrc", "_netrc", ".pgpass", "pgpass.conf", ".my.cnf", ".mylogin.cnf", ".authinfo"),
        *(".git-credentials", ".npmrc", ".pypirc", ".dockercfg", ".s3cfg", ".boto", ".msmtprc"),
        *(".vault-token", ".vault_pass", ".vault_pass.txt", ".databrickscfg", ".terraformrc"),
        *(".bash_history", ".zsh_history", ".python_history", ".psql_history", ".mysql_history"),
        *("kubeconfig", "rclone.conf", "wp-config.php", "local.settings.json", "kaggle.json"),
        *("application_default_credentials.json", "credentials.tfrc.json", ".credentials.json"),
        *("keystore.properties", "key.properties", "logins.json", "key4.db", "wallet.dat"),
    )
)
_SECRET_SUFFIXES = (
    *(".env", ".key", ".pem", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".keytab"),
    *(".kdbx", ".ovpn", ".kubeconfig", ".secret", ".secrets", ".publishsettings"),
    *(".tfstate", ".tfstate.backup", ".tfvars", ".tfvars.json"),
)
_DATA_SUFFIX = r"\.(?:json|ya?ml|toml|ini|cfg|conf|xml|csv|txt|properties)"
_SECRET_FILE_NAME = re.compile(
    r"\.env[._-].*|id_(?:rsa|dsa|ecdsa|ed25519)[\w-]*|ssh_host_\w+_key"
    rf"|\.?(?:secrets?|credentials|passwords)(?:\.\w+)?{_DATA_SUFFIX}"
    r"|(?:client_secret|service[_-]?account|.*firebase-adminsdk).*\.json"
)
_SECRET_FILE_NAME_HINT = re.compile(r"\.env|id_|ssh_host|secret|credentials|passwords|account|sdk")
_BACKUP_SUFFIXES = ("~", ".bak", ".old", ".orig", ".save", ".swp")
_TEMPLATE_NAME = re.compile(r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|dist|schema)s?\b")
_PUBLIC_NAME = re.compile(
    r"(?:^|[._-])(?:pub|public|pubkey|publickey)(?:$|[._-])"
    r"|^(?!.*(?:key|priv))(?:.*[._-])?(?:ca|cacerts?|certs?|certificates?|crt|csr|crl|roots?"
    r"|(?:full)?chain|bundle|dhparams?)\d*\.pem$"
)
_DEPENDENCY_DIRECTORY = re.compile(r"(?:^|/)(?:node_modules|(?:site|dist)-packages)(?:/|$)")
_SOURCE_SUFFIXES = (".ts", ".js", ".mjs", ".py", ".md")
_PUBLIC_SSH_FILES = ("config", "known_hosts", "authorized_keys", "allowed_signers")
_SECRET_LOCATION = re.compile(
    "/(?:{})(?:/|$)|^/etc/(?:g?shadow-?$|ssl/private/)|^/run/secrets/|^/proc/.+/environ$".format(
        "|".join(
            re.escape(path.lower())
            for path in (*HOME_SECRET_PATHS, ".docker/config.json", ".secrets")
            # In a project, these are build files and a virtual environment.
            if path not in (".docker", ".yarnrc.yml", ".env")
        )
    )
)


def is_secret_file(path: str | os.PathLike[str]) -> bool:
    """Return whether the file at `path` conventionally holds secrets, in any letter case.

    Templates, public keys and installed packages do not count. No file is opened, and no symbolic
    link is resolved.
    """
    lowercase_path = os.fspath(path).lower()
    directory, _, name = lowercase_path.rpartition("/")
    if name.endswith(_BACKUP_SUFFIXES):
        name = name[:-1] if name.endswith("~") else name.rpartition(".")[0]
    if not (_is_secret_name(name) or _is_secret_location(lowercase_path)):
        return False
    if _DEPENDENCY_DIRECTORY.search(directory):
        return False
    if directory.endswith(".ssh") and name.startswith(_PUBLIC_SSH_FILES):
        return False
    return not (_TEMPLATE_NAME.search(name) or _is_public_key_name(name))


def _is_secret_name(name: str) -> bool:
    if name in _SECRET_FILE_NAMES or name.endswith(_SECRET_SUFFIXES):
        return True
    return bool(
        _SECRET_FILE_NAME_HINT.search(name)
        and _SECRET_FILE_NAME.fullmatch(name)
        and not name.endswith(_SOURCE_SUFFIXES)
    )


def _is_secret_location(path: str) -> bool:
    if path.startswith("."):
        path = f"/{path}"
    elif "/." not in path and not path.startswith(("/etc/", "/run/", "/proc/")):
        return False
    return bool(_SECRET_LOCATION.search(path))


def _is_public_key_name(name: str) -> bool:
    return name.endswith((".pub", ".pem", ".key")) and bool(_PUBLIC_NAME.search(name))

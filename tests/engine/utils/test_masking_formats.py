"""Masking by syntax and file format. All secrets are made up."""

import base64
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookbench.engine.utils.masking import MASK_PATTERN, Masker

PASSWORD = "Tr0ub4dor3x"
KEY = "Zq3h7T2xW9pLk4RbN6vC8mYs"
PEM_LINES = [base64.b64encode(random.Random(seed).randbytes(48)).decode() for seed in range(4)]
PEM = "\n".join(["-----BEGIN PRIVATE " + "KEY-----", *PEM_LINES, "-----END PRIVATE " + "KEY-----"])
PASSWORD_TEMPLATES = [
    "DB_PW=%s\n",
    "DB_PASS = '%s'",
    'db_password: str = "%s"',
    "config['password'] = '%s'",
    "smtp:\n  pass: %s\n",
    "<server><password>%s</password></server>",
    "<password><![CDATA[%s]]></password>",
    '<property name="password" value="%s"/>',
    '<add key="SmtpPassword" value="%s" />',
    "<key>Password</key>\n<string>%s</string>",
    "env:\n- name: DB_PASSWORD\n  value: %s\n",
    '[{"name": "DB_PASSWORD", "value": "%s"}]',
    "define( 'DB_PASSWORD', '%s' );",
    'os.getenv("DB_PASSWORD", "%s")',
    "Driver=x;Server=db;Uid=sa;Pwd=%s;",
    '{"Db": "Server=db;User Id=sa;Password=%s;Pooling=true"}',
    "jdbc:mysql://db/app?user=ann&password=%s&ssl=true",
    "mysqldump -u root -p%s app",
    "mysql -u root -p'%s' app",
    "curl -s -u ann:%s https://a.test",
    "sshpass -p %s ssh db",
    "login --password %s --verbose",
    "login --password=%s --verbose",
    "ENV DB_PASSWORD %s\n",
    "requirepass %s\n",
    "machine a.test login ann password %s\n",
    "db:5432:app:ann:%s\n",
    "CREATE USER 'ann'@'db' IDENTIFIED BY '%s';",
    "CREATE ROLE ann WITH LOGIN PASSWORD '%s';",
    'name,password,note\n"Bank, Inc",%s,a\r\n',
    'name;Password\nbank;"%s"\n',
    "İİ password: '%s'",
]
KEY_TEMPLATES = [
    "SECRET_KEY_BASE=%s",
    "API_KEY_2=%s",
    "AWS_SECRET_ACCESS_KEY_PROD=%s",
    "API_KEY_BILLING=%s",
    "MAILGUN_KEY=%s",
    "encryption_key: %s\n",
    '{"auths": {"ghcr.io": {"auth": "%s"}}}',
    "//registry.test/:_authToken=%s",
    "https://hooks.slack.com/services/T0/B0/%s",
]
ORDINARY_TEXTS = [
    *(f'{{"{name}": "{KEY}"}}' for name in ("nextPageToken", "next_token", "continuationToken")),
    *(f"{name}: {KEY}" for name in ("sync_token", "public_key", "key", "api_key_id", "objectKey")),
    f"https://a.test/?pagetoken={KEY}&key={KEY}",
    "MAX_TOKEN=4096\nCACHE_KEY=user:42:profile\nSORT_KEY=2024-01-01T00:00\nFIRST_PASS=true1",
    'CSRF_TOKEN=disabled\nEOS_TOKEN="[SEP]x"\nminPassword: eight\nPASSWORD_MIN_LENGTH=1200',
    '{"token": "0x6B175474E89094C44Da98b954EedeAC495271d0F"}',
    *(
        f'{{"user": "Gebruiker", "password": "{label}"}}'
        for label in ("Wachtwoord", "Mot de passe", "Пароль", "密码", "पासवर्ड", "Mật khẩu", "Hasło")
    ),
    *(f'"smsPassword": "{label}"' for label in ("API geslo", "RabbitMQ-passord", "Heslo (API)")),
    "email: alamat surel\nlocale: kode bahasa\npassword: sandi\nusername: nama pengguna\n",
    '{"@inquirer/password": "latest", "jsonwebtoken": "^9.0.2", "/set-password": "POST"}',
    "reset_password: Zurücksetzen\npassword: Salasana",
    "POSTGRES_PASSWORD: example\nDB_PASSWORD=changeme\nurl: postgres://postgres:postgres@db/app",
    "image: registry://host:5000@sha256\nsk-learn-compatible-estimators-v2",
    "AKIAIOSFODNN7EXAMPLE sk-" + "x" * 30,
    "private_key = Ed25519PrivateKey.from_private_bytes(data)\ntoken = token[:-1]",
    "def sign(self, private_key: SSHCertPrivateKeyTypes) -> bytes:",
    "fields = ['password', 'email2024']\nurl = 'a?password='+value+'&b'\nmkdir -p build",
]


def mask_to_template(text, path="notes.txt"):
    return MASK_PATTERN.sub("%s", Masker().mask_file(text, path))


@pytest.mark.parametrize("template", PASSWORD_TEMPLATES)
def test_password_is_masked_in_syntax(template):
    assert mask_to_template(template % PASSWORD) == template


@pytest.mark.parametrize("template", KEY_TEMPLATES)
def test_key_is_masked_under_name_variant(template):
    assert mask_to_template(template % KEY) == template


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_ordinary_text_is_unchanged(text):
    assert Masker().mask_text(text) == text


@pytest.mark.parametrize("secret", ["Kx9(mQ2vLp7w", "correct.horse.battery", "$Xk29fjsLq81"])
def test_variable_value_is_not_mistaken_for_code(secret):
    assert mask_to_template(f"DB_PASSWORD={secret}\n") == "DB_PASSWORD=%s\n"


def test_variable_value_is_not_mistaken_for_label():
    template = "a: one two\nb: three four\nc: five six\nDB_PASSWORD: %s\n"
    assert mask_to_template(template % "Sunflower") == template


def test_url_password_may_contain_slash():
    assert mask_to_template("postgres://app:aB3/xY9+qT7w@db/app") == "postgres://app:%s@db/app"


def test_capitalized_word_is_password_next_to_connection_settings():
    assert mask_to_template("user: ann\npassword: Sunflower\n") == "user: ann\npassword: %s\n"
    assert Masker().mask_value({"user": "ann", "password": "Sunflower"})["password"] != "Sunflower"


@pytest.mark.parametrize("path", [".env", "app/.ENV.production", "deploy.sh"])
def test_random_passwords_with_symbols_are_masked_whole(path):
    rng = random.Random(0)
    alphabet = string.ascii_letters + string.digits + "!@#$%^&*()-_=+[]{}<>.,?"
    text = "".join(f"DB_PASSWORD={''.join(rng.choices(alphabet, k=20))}\n" for _ in range(2000))
    lines = mask_to_template(text, path).splitlines()
    miss_count = sum(line != "DB_PASSWORD=%s" for line in lines)
    assert miss_count <= (10 if path == "deploy.sh" else 0)


@pytest.mark.parametrize(
    ("path", "template", "secret"),
    [
        (".env", "A=1\nDB_PASSWORD=%s # note\nAPI_TOKEN=${TOKEN}\nSECRET=\n", "get(it) now"),
        (".env", "export API_KEY='%s'\r\n", "Sunflower"),
        ("secrets.yml", "password: %s\n", "Sunflower"),
        (".pgpass", "# a:b:c:d:e\n*:*:*:ann:%s\n", "tulip"),
        (".netrc", "machine a.test\n  password %s\n  login ann\n", "tulip"),
        ("config/master.key", "%s\n", "3f9a0c7e" * 4),
    ],
)
def test_any_value_is_masked_in_secret_file(path, template, secret):
    assert mask_to_template(template % secret, path) == template


def test_private_key_is_masked_without_header_or_in_base64():
    assert mask_to_template(PEM.partition("\n")[2]) == "\n".join(["%s"] * 5)
    assert mask_to_template(f"data: {base64.b64encode(PEM.encode()).decode()}") == "data: %s"


FRAGMENTS = [PEM, "\r\n", "\n", *(template % PASSWORD for template in PASSWORD_TEMPLATES)]


@given(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4), max_size=6).map("\n".join),
    st.sampled_from([".env", "a.txt"]),
)
def test_mask_file_preserves_line_breaks(text, path):
    masked = Masker().mask_file(text, path)
    assert [masked.count(end) for end in "\r\n"] == [text.count(end) for end in "\r\n"]
    assert PEM_LINES[1] not in masked


def test_name_value_pair_is_masked_in_json_value():
    pairs = [{"name": "DB_PASSWORD", "value": "tulip"}, {"name": "DB_HOST", "value": "tulip"}]
    assert [pair["value"] for pair in Masker().mask_value(pairs)] == ["[masked:secret]", "tulip"]


def test_high_confidence_masker_ignores_heuristics_and_shares_known_secrets():
    masker = Masker()
    high_confidence = masker.high_confidence
    masker.add_secret(KEY)
    text = f"password={PASSWORD} {KEY} ghp_{KEY[::-1] * 2}\n{PEM}"
    expected = f"password={PASSWORD} [masked:key] [masked:api-key]\n[masked:private-key]"
    assert high_confidence.mask_text(text) == expected
    assert high_confidence.mask_value({"password": PASSWORD}) == {"password": PASSWORD}


def test_short_passphrase_key_is_learned():
    masker = Masker()
    masker.add_secret("opensesame")
    assert masker.mask_text("a opensesame") == "a [masked:key]"


@pytest.mark.parametrize("variable", ["MISTRAL_API_KEY", "HOOKBENCH_API_KEY", "CI_JOB_TOKEN"])
def test_key_variable_is_learned_at_start(monkeypatch, variable):
    monkeypatch.setenv(variable, KEY)
    assert Masker().high_confidence.mask_text(f"a {KEY}") == "a [masked:key]"


@pytest.mark.parametrize(
    "key", ["lm-studio", "not-needed", "sk-no-key-required", "anything", "YOUR_API_KEY", "EMPTY"]
)
def test_placeholder_key_is_not_learned(monkeypatch, key):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    masker = Masker()
    masker.add_secret(key)
    assert masker.mask_text(f"~/.cache/{key}/models") == f"~/.cache/{key}/models"

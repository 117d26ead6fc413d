from pathlib import Path

import pytest

from hookbench.engine.utils.secret_files import HOME_SECRET_PATHS, is_secret_file

SECRET_PATHS = """
.env api/.env.production .env.local prod.env .env.bak .env~ .envrc .netrc .pgpass .npmrc
certs/server.key tls/privkey.pem ca-key.pem store.p12 id_ed25519 deploy/id_rsa_old
.docker/config.json /home/ann/.kube/config /home/ann/.aws/credentials .ssh/work .config/gh/hosts.yml
config/secrets.yml credentials.json passwords.csv client_secret_12.json terraform.tfstate
wp-config.php /etc/shadow /proc/12/environ /run/secrets/db
"""
ORDINARY_PATHS = """
.env.example .env.sample .env.local.template example.env .env.dist secrets.example.yml .env.d.ts
id_rsa.pub .ssh/id_rsa.pub .ssh/known_hosts public.pem jwt_public.key cacert.pem fullchain.pem
.env/bin/python .docker/Dockerfile config.json src/secrets.py credentials.ts environment.yml
node_modules/a/.env .venv/lib/python3.15/site-packages/a/test.key docs/passwords.md
"""


@pytest.mark.parametrize("path", SECRET_PATHS.split())
def test_secret_file_is_recognized_in_any_case(path):
    assert is_secret_file(path)
    assert is_secret_file(Path(path.upper()))


@pytest.mark.parametrize("path", ORDINARY_PATHS.split())
def test_template_public_key_or_source_is_not_secret(path):
    assert not is_secret_file(path)
    assert not is_secret_file(Path("/work", path.upper()))


def test_home_secret_paths_are_relative():
    assert [path for path in HOME_SECRET_PATHS if not path.startswith(".")] == []

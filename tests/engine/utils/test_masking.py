import json
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hookbench
from hookbench.engine.utils.masking import (
    MASK_PATTERN,
    PERSONAL_DATA_DETECTORS,
    SECRET_DETECTORS,
    Masker,
)

RANDOM = "x7Kq" + "9ZpL2mVw" * 4
BEGIN, END = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
PEM = f"{BEGIN}\n{RANDOM}+/\n{RANDOM}\nab==\n{END}"
KEYS = [
    *(prefix + RANDOM for prefix in ("sk-", "sk-ant-api03-", "sk_live_", "ghp_", "hf_", "xoxb-")),
    "AKIA" + "J7Q2" * 4,
    "AIza" + RANDOM[:35],
    ".".join(["eyJ" + RANDOM] * 3),
    PEM,
]
NAMED_SECRETS = [
    ("A=1\r\nDB_PASSWORD=%s\r\nB=2", "tulip"),
    ("export API_TOKEN=%s # mine", "a&b;c,d"),
    ('SMTP_PASS="%s"', "correct horse battery"),
    ("DB_PASSWORD=%s", "123456"),
    (".env:3: DB_PASSWORD=%s", "tulip"),
    ("-DB_PASSWORD=%s", "tulip"),
    ("  - POSTGRES_PASSWORD=%s", "tulip"),
    ("  POSTGRES_PASSWORD: %s\n", "tulips"),
    ("ENCRYPTION_KEY=%s", RANDOM),
    ("SECRET_KEY=%s", RANDOM * 20),
    ('{"password": "%s", "port": 1}', "a;b&c d"),
    ('{"apiKey":"%s"}', RANDOM),
    ('"{\\"password\\": \\"%s\\"}"', "tulip"),
    ("db:\n  password: %s\n", "tulip2024"),
    ("db:\r\n  password: %s\r\n  port: 1", "tulip"),
    ("users:\n  - admin_password: %s  # change it", "tulip"),
    ("Password: %s", "tulip"),
    ("a=1\npassword=%s\n", "tulip"),
    ("export db_password=%s", "tulip"),
    ("spring.datasource.password=%s", "tulip"),
    ("[client]\npassword = %s\n", "tulip"),
    ("jwt_secret: %s", "tulip"),
    ("app/db.yml:12:   password: %s\n", "tulip"),
    ("+  password: %s\n", "tulip"),
    ("client_secret: '%s'", RANDOM),
    ("aws_secret_access_key = %s", "wJal/" + RANDOM),
    ("AccountName=a;AccountKey=%s;x=1", RANDOM + "=="),
    ("postgres://app:%s@db:5432/app", "tulip"),
    ("redis://:%s@cache", "p@ss"),
    ("https://a.test/?access_token=%s&page=2", RANDOM),
    ("https://a.test/?key=%s", "3f9a0c7e" * 4),
    ("Authorization: Bearer %s", RANDOM),
    ('{"authorization": "Basic %s"}', "dXNlcjpw" + "YXNzd29yZA=="),
    ("curl -H 'X-Api-Key: %s'", RANDOM),
]


def mask_to_template(text, detectors=SECRET_DETECTORS):
    return MASK_PATTERN.sub("%s", Masker(detectors).mask_text(text))


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
@pytest.mark.parametrize("template", ["Use %s, please.", "a\n-%s\nb", '"a\\n%s"'])
def test_masker_detects_key_by_format(key, template):
    assert mask_to_template(template % key) == template


@pytest.mark.parametrize(
    ("template", "secret"), NAMED_SECRETS, ids=[template for template, _ in NAMED_SECRETS]
)
def test_masker_masks_only_value_of_named_secret(template, secret):
    assert mask_to_template(template % secret) == template


def test_masker_masks_escaped_or_truncated_private_key():
    assert mask_to_template(json.dumps({"k": PEM, "id": 7})) == '{"k": "%s", "id": 7}'
    assert mask_to_template(f"{BEGIN}\n{RANDOM}\nThat is all I have.") == "%s\nThat is all I have."


@pytest.mark.parametrize(
    "text",
    [
        f"A key file starts with {BEGIN} and ends with {END}. Keep it safe.",
        "The secret: patience. Password: required. A bearer instrument-of-debt. Token: 12345678",
        "Install sk-learn-and-other-useful-things for the task-1234567890-abcdefghij-x.",
        "OPENAI_API_KEY=your-key-here\nTOKEN=${TOKEN}\nSECRET=<secret>\nAPI_KEY=...\nUSE_TOKEN=true",
        "API_KEY=\nMAX_TOKENS=4096\nEOS_TOKEN='<|im_end|>'\nDB_PASSWORD=/run/secrets/db",
        "token = self.tokens2[0]; secret = base64.b64decode(x); password = args.password2",
        "f(token=utf8_token, password=password, API_KEY=os.environ['A'])",
        "password: str = ''\nAPI_KEY: Final = load()\ninput('Password: ') + 'x'",
        "  password: str\n  password: SecretStr\n  password: string;\n  password: hashedPassword",
        "f(\n    password=given\n)\n    self.password = given\n  password: given,\npasswd = f()",
        "password: !vault |\npassword: *shared\npassword:\n  file: a\npassword: the one to use",
        '{"password": "Enter your password", "token": "identifier", "max_token": 100000000}',
        "        ERRORTOKEN: tokenize.error,\n",
        "postgres://user:password@host and https://a.test:8080/@me and ssh://git@a.test:22",
    ],
    ids=range(14),
)
def test_masker_ignores_prose_code_and_placeholders(text):
    assert Masker().mask_text(text) == text


def test_masker_ignores_hookbench_and_standard_library_source():
    library = Path(sysconfig.get_path("stdlib"))
    files = [*Path(hookbench.__file__).parent.rglob("*.py"), *library.glob("*.py")]
    texts = {file: file.read_text(encoding="utf-8") for file in files}
    assert [file for file, text in texts.items() if Masker().mask_text(text) != text] == []


@pytest.mark.parametrize(
    "unit", [BEGIN, 'password="\n', "://a:", "-eyJaaaaaaaaa", "TOKEN: ", "a", "passwd: a\n"]
)
def test_masker_handles_four_mebibytes_of_near_matches(unit):
    text = "secret? " + unit * ((4 << 20) // len(unit))
    assert mask_to_template(f"{KEYS[0]} {text}")[:11] == "%s secret? "


SECRET_SAMPLES = [template % secret for template, secret in NAMED_SECRETS] + KEYS


@given(st.lists(st.sampled_from(SECRET_SAMPLES) | st.text(max_size=5), max_size=5).map("\n".join))
def test_masking_is_idempotent(text):
    once = Masker().mask_text(text)
    assert Masker().mask_text(once) == once


def test_mask_value_recurses_and_preserves_structure():
    plain = {"a: token": 'say "hi": twice', "n": 1, "token": "word", "access": None}
    value = {"db": {"Password": ["tulip"]}, "api_key": RANDOM, KEYS[0]: KEYS[0], **plain}
    assert Masker().mask_value(value) == {
        "db": {"Password": ["[masked:secret]"]},
        "api_key": "[masked:secret]",
        "[masked:api-key]": "[masked:api-key]",
        **plain,
    }


def test_known_secret_is_masked_also_when_url_encoded():
    masker = Masker()
    masker.add_secret("plain/words here")
    masker.add_secret("ollama")
    assert masker.mask_text("ollama plain/words here ?q=plain%2Fwords%20here") == (
        "ollama [masked:key] ?q=[masked:key]"
    )


@pytest.mark.parametrize(
    "personal_data",
    ["a.b+c@mail.test", "DE89 3704 0044 0532 0130 00", "4111 1111 1111 1111", "+44 20 7946 0958"],
)
def test_personal_data_is_masked_only_by_its_detectors(personal_data):
    assert mask_to_template(f"See {personal_data}.") == f"See {personal_data}."
    rest = "not 4111 1111 1111 1112 or 2024-02-29."
    assert (
        mask_to_template(f"See {personal_data}, {rest}", PERSONAL_DATA_DETECTORS)
        == f"See %s, {rest}"
    )

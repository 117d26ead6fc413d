import keyring
import keyring.backends.fail

from hookbench.engine.keychain import Keychain
from hookbench.engine.utils.masking import Masker


def test_keychain_stores_key_and_registers_it_with_masker(monkeypatch):
    assert Keychain(Masker()).set_key("a", "first-plain-key")
    monkeypatch.setenv("HB_KEY", " second-plain-key\n")
    keychain = Keychain(masker := Masker())
    keys = keychain.get_key("a"), keychain.get_environment_key("HB_KEY")
    assert keys == ("first-plain-key", "second-plain-key")
    assert masker.mask_text(" ".join(keys)) == "[masked:key] [masked:key]"
    keychain.delete_key("a")
    keychain.delete_key("a")
    assert keychain.get_key("a") == ""


def test_keychain_falls_back_to_memory():
    keyring.set_keyring(keyring.backends.fail.Keyring())
    keychain = Keychain(Masker())
    assert not keychain.set_key("a", "key")
    assert (keychain.get_key("a"), Keychain(Masker()).get_key("a")) == ("key", "")

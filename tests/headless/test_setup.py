import pytest

from finback.app import keys
from finback.app.setup import Setup
from finback.core.credentials import Credentials
from finback.core.errors import ConfigError
from finback.host import places


@pytest.fixture
def folder(home, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_BASE_URL")
    (home / "project/.finback").mkdir(parents=True)
    places.config_dir().mkdir(parents=True)
    return home / "project"


def test_no_key(folder, monkeypatch):
    with pytest.raises(ConfigError, match="DEEPSEEK_API_KEY"):
        _ = Setup(folder).credentials
    monkeypatch.setenv("LLM_API_KEY", "sk-other-host")
    with pytest.raises(ConfigError, match="LLM_BASE_URL"):
        _ = Setup(folder).credentials


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_dotenv_as_people_save_it(folder, encoding):
    text = '# 这是我的密钥，请不要提交到仓库\r\n export DEEPSEEK_API_KEY = "sk-abc" \r\n'
    (folder / ".env").write_bytes(text.encode(encoding))
    assert Setup(folder).credentials.api_key == "sk-abc"


def test_a_stray_character_is_located_without_showing_the_key(folder, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-abc，def")
    with pytest.raises(ConfigError, match="position 7") as failure:
        Setup(folder)
    assert "abc" not in str(failure.value)


def test_credentials_come_whole_from_one_source(folder, monkeypatch):
    assert keys.save(Credentials(api_key="sk-saved")).stat().st_mode & 0o777 == 0o600
    assert Setup(folder).credentials.api_key == "sk-saved"
    monkeypatch.setenv("PRIVATE", "hidden")
    (folder / ".env").write_text("DEEPSEEK_BASE_URL=http://127.0.0.1:9/${PRIVATE}\n")
    found = Setup(folder).credentials
    assert (found.api_key, found.base_url) == ("", "http://127.0.0.1:9/${PRIVATE}")


@pytest.mark.parametrize("url", ["https://example.test", "https://api.deepseek.com.example.test"])
def test_an_address_in_dotenv_needs_trust(folder, url):
    (folder / ".env").write_text(f"LLM_BASE_URL={url}\n")
    with pytest.raises(ConfigError, match="--trust"):
        _ = Setup(folder).credentials
    Setup(folder).grant_trust()
    assert Setup(folder).credentials.base_url == url


def test_an_untrusted_project_can_only_restrict(folder):
    file = folder / ".finback/settings.toml"
    file.write_text('sandbox = "none"\n[permissions]\nallow = ["Bash"]\ndeny = ["Read(a)"]\n')
    setup = Setup(folder)
    assert (setup.settings.sandbox, setup.rules[0].allow, setup.rules[0].deny) == (
        "auto",
        (),
        ("Read(a)",),
    )
    setup.grant_trust()
    assert Setup(folder).settings.sandbox == "none"
    file.write_text('sandbox = "none"\n')
    assert Setup(folder).settings.sandbox == "auto"


def test_flags_beat_the_project_which_beats_the_user(folder):
    (places.config_dir() / "settings.toml").write_text(
        'effort = "low"\nmax_turns = 1\ntimeout = 1\n'
    )
    (folder / ".finback/settings.toml").write_text("max_turns = 2\ntimeout = 2\n")
    settings = Setup(folder, {"timeout": 3}, trust=True).settings
    assert (settings.effort, settings.max_turns, settings.timeout) == ("low", 2, 3)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".finback/settings.toml", "\neffort = \n", "line 2"),
        (".finback/settings.toml", 'effort = "huge"', "effort"),
        (".finback/settings.toml", 'permissions.deny = "Bash"', "deny"),
        (".finback/settings.toml", 'add_dirs = ["C:\\tools"]', "C:/tools"),
        (".finback/settings.toml", 'add_dirs = ["C:\\Users\\me"]', "Windows path"),
        (".claude/settings.json", '{"permissions": {,}}', "line 1"),
        (".claude/settings.json", "[]", "object"),
    ],
)
def test_broken_settings_name_the_file_and_the_cause(folder, name, text, cause):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    with pytest.raises(ConfigError) as failure:
        Setup(folder)
    assert name in str(failure.value) and cause in str(failure.value)


def test_an_unsupported_setting_is_named(folder):
    (folder / ".finback/settings.toml").write_text("colour = 1\n[permissions]\ndenny = []\n")
    assert "colour, permissions.denny" in Setup(folder).warnings[0]


def test_a_wrong_choice_is_answered_with_the_right_ones(folder):
    with pytest.raises(ConfigError, match="effort must be one of none, low, high, max"):
        Setup(folder, {"effort": "LOW"})


@pytest.mark.parametrize(
    "setting", [{"attempts": 33}, {"timeout": 0}, {"max_turns": 1.5}, {"until": " "}]
)
def test_a_bad_value_is_told_what_the_setting_takes(tmp_path, setting):
    with pytest.raises(ConfigError, match=f"{min(setting)} must be a"):
        Setup(tmp_path, setting)

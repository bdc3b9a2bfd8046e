import pytest

from authz import Authority, InvalidArgument, Reason


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("[service.x]", "service"),
        ("[services.x]\nhost = []", "services.x.host"),
        ("[services.x]\nhosts = 'example.com'", "services.x.hosts"),
        ("[services.x]\nhosts = ['https://example.com']", "services.x.hosts[0]"),
        ("[services.x]\nhosts = ['*example.com']", "services.x.hosts[0]"),
        ("[services.x]\norigins = ['https://a.example/path']", "services.x.origins[0]"),
        ("[services.x]\nmax_request_bytes = -1", "services.x.max_request_bytes"),
        ("[services.x]\n[services.y]\ncapabilities = ['mcp:x']", "services.y.capabilities"),
        ("[metered.search]", "metered.search"),
        ("[metered.'a:b']\nladder = ['p', 'p']", "metered.a:b.ladder"),
        ("[metered.'a:b']\nladder = ['brave']\n[providers.brav]", "providers.brav"),
        ("[providers.p]\nusd_per_request = nan", "providers.p.usd_per_request"),
        ("[providers.p]\nenabled = 'false'", "providers.p.enabled"),
        ("[breakers]\nfailures = 0", "breakers.failures"),
        ("[capabilities.network]\ndescription = 'x'\nrisk_level = 'low'", "capabilities.network"),
    ],
)
def test_an_error_names_its_key(tmp_path, text, field):
    (tmp_path / "authz.toml").write_text(text)
    with pytest.raises(InvalidArgument) as refusal:
        Authority(":memory:", config=tmp_path / "authz.toml")
    assert refusal.value.field == field


def test_a_reload_is_taken_whole_or_not_at_all(tmp_path, write_tokens, caplog):
    config = tmp_path / "authz.toml"
    config.write_text("[services.x]\nhosts = ['old.example']")
    tokens = write_tokens(t={"slug": "acme", "scopes": ["http:x"]})

    def reason():
        authority.reload()
        target = {"url": "https://new.example/"}
        return authority.check(token="t", gateway="acme", capability="http:x", target=target).reason

    with Authority(":memory:", tokens=tokens, config=config) as authority:
        config.write_text("[services.x]\nhosts = ['new.example']\n[breakers]\nfailures = 0")
        assert reason() is Reason.HOST_NOT_ALLOWED
        assert "breakers.failures: must be at least 1" in caplog.text
        config.write_text("")
        assert reason() is Reason.HOST_NOT_ALLOWED
        config.write_text("[services.x]\nhosts = ['new.example']")
        assert reason() is Reason.ALLOWED

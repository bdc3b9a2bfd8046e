"""Only strings are judged here. Nothing is fetched or resolved."""

import pytest

from authz.rules.guards.hosts import host_rule, parse_url


@pytest.mark.parametrize(
    ("entry", "url", "listed"),
    [
        ("example.com", "HTTPS://EXAMPLE.com./a", True),
        ("example.com", "https://example.com:443/", True),
        ("example.com", "https://example.com:80/", False),
        ("example.com", "https://www.example.com/", False),
        ("example.com", "https://other.example/#example.com", False),
        ("example.com", "https://other.example\\@example.com/", False),
        ("example.com:8443", "https://example.com:8443/", True),
        ("example.com:8443", "https://example.com/", False),
        ("*.example.com", "https://a.b.example.com/", True),
        ("*.example.com", "https://example.com/", False),
        ("*.example.com", "https://.example.com/", False),
        ("*.example.com", "https://notexample.com/", False),
        ("bücher.example", "https://xn--bcher-kva.example/", True),
        ("xn--bcher-kva.example", "https://BÜCHER.example/", True),
        ("*", "https://example.org/", True),
        ("*", "https://example.org:8080/", False),
        ("*", "http://localhost./", False),
        ("*", "http://app.localhost/", False),
        ("*.localhost", "http://app.localhost/", False),
        ("*", "http://intranet/", False),
        ("*", "http://db.internal/", False),
        ("*", "http://127.1/", False),
        ("*", "http://0x7f000001/", False),
        ("*", "http://10.0.0.1/", False),
        ("*", "http://[::1]/", False),
        ("*", "http://[::ffff:10.0.0.1]/", False),
        ("*", "http://[64:ff9b::10.0.0.1]/", False),
        ("localhost", "http://localhost/", True),
        ("10.0.0.1", "http://10.1/", True),
    ],
)
def test_matching(entry, url, listed):
    assert host_rule(entry).matches(parse_url(url)) is listed


@pytest.mark.parametrize(
    "url",
    [
        "example.com",
        "ftp://example.com/",
        "https://user@example.com/",
        "https://:password@example.com/",
        "https://exa mple.com/",
        "https://example.com\0.other.example/",
    ],
)
def test_an_unusable_url_is_refused_without_being_repeated(url):
    with pytest.raises(ValueError, match=r"^(is|holds) ") as refusal:
        parse_url(url)
    assert "example" not in str(refusal.value)

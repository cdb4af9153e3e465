import pytest
from pydantic import TypeAdapter

from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.storage.checksums import find_in_sums
from pulumi_salt_provider.models.scalars import ImageChecksum

SHORT, OTHER, LONG = "a" * 64, "b" * 64, "c" * 128


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        (SHORT, f"sha256:{SHORT}"),
        (f" SHA-512: {LONG.upper()}\n", f"sha512:{LONG}"),
        (f"sha256={SHORT}", f"sha256:{SHORT}"),
        ("https://example.com/SHA512SUMS ", "https://example.com/SHA512SUMS"),
    ],
)
def test_a_checksum_as_people_paste_it(given, meant):
    assert TypeAdapter(ImageChecksum).validate_python(given) == meant


@pytest.mark.parametrize("given", ["", "a" * 32, f"sha512:{SHORT}", f"md5:{SHORT}", "ftp://example.com/SUMS"])
def test_what_is_no_checksum(given):
    with pytest.raises(ValueError, match="64 hex digits"):
        TypeAdapter(ImageChecksum).validate_python(given)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (f"{OTHER}  old-a b.img\r\n{SHORT} *a b.img\r\n", f"sha256:{SHORT}"),
        (f"-----BEGIN PGP SIGNED MESSAGE-----\n# a b.img: 5 bytes\nSHA256 (a b.img) = {SHORT}", f"sha256:{SHORT}"),
        (f"{SHORT}  a b.img\n{LONG}  ./a b.img", f"sha512:{LONG}"),
        (f"{OTHER}  arm64/a b.img\n{SHORT}  amd64/a b.img", f"sha256:{SHORT}"),
        (f"{SHORT.upper()}\n", f"sha256:{SHORT}"),
    ],
)
def test_an_images_line_in_a_file_of_sums(text, meant):
    assert find_in_sums(text, "/pub/amd64/a b.img", "SUMS") == meant


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{SHORT}  b.img", 'nearest: "b.img"'),
        ("<html>", "has no SHA-256"),
        (f"{SHORT}  x/a.img\n{OTHER}  y/a.img", "several"),
    ],
)
def test_a_file_of_sums_that_does_not_tell(text, reason):
    with pytest.raises(HostError, match=reason):
        find_in_sums(text, "/a.img", "SUMS")

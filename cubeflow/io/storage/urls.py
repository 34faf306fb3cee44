"""The URLs that are safe to use, and the parts of them that are secret: a password and a query."""

import re

from cubeflow.core.errors import CubeflowError

_SECRET = re.compile(r"(?<=://)(?:[^/]*|[^/@:]+:(?!\d+/)[^@]*)@|\?.*")
_AMBIGUOUS_PASSWORD = re.compile(r"://[^/@:]+:(?!\d+/)[^@]*@[^/]*/[^?]*@")


def public_name(url: str) -> str:
    """A URL without its secrets. One that could be misread is refused."""
    protocol, _, rest = url.partition("://")
    is_s3 = protocol in ("s3", "s3a")
    if not rest.strip("/") or (is_s3 and rest.startswith("/")):  # as a shell makes of an unset variable
        raise CubeflowError(f"a URL needs a bucket or a host after {protocol}://")
    if _AMBIGUOUS_PASSWORD.search(url):
        raise CubeflowError("it is not clear where this URL's password ends: write any other @ as %40")
    name = _SECRET.sub("", url).rstrip("/")
    if is_s3 and _SECRET.match(url, len(url) - len(rest)):
        raise CubeflowError(f"{name}: give the keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if is_s3 and "::" in url:
        raise CubeflowError(f"{name}: a key cannot hold ::, which fsspec takes for a chain of URLs")
    return name


def check_write_url(url: str, name: str) -> None:
    """Refuse a URL at which a write or a removal could reach other files. `name` is its public name."""
    if re.search(r"[*?\[]", url):  # fsspec would remove whatever the pattern matches
        raise CubeflowError(f"{name}: a URL to write to cannot hold *, ? or [")
    if re.match(r"s3a?://.*/\.{0,2}/", f"{url}/"):  # which one server keeps, and another tidies
        raise CubeflowError(f"{name}: a key to write to cannot hold //, /./ or /../")


def censor(message: str, url: str) -> str:
    """A library's message without the secrets of this URL, or the password and query of any other."""
    message = re.sub(r"\?\S*=\S*|(?<=://)[^/\s]*@", "", message)
    for part in re.split("[?&:@]", "&".join(_SECRET.findall(url))):
        message = message.replace(part, "***") if len(part) > 3 else message
    return message

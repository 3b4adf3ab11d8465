"""Which names, in an application's error, stand before a credential."""

import re
from functools import lru_cache
from typing import Literal

# A password is chosen by a person, so it may have spaces. An `option` is a credential only in a URL's query.
Sort = Literal["password", "token", "key", "option"]

# Every name below has one of these in it, so a text without any needs no closer look.
STEMS = (
    "pass|pw|pin|otp|cv[cv]|secret|cred|token|auth|bearer|jwt|cookie|sess|sid|sig|hmac|key|code=|appid=|identified|psk"
    "|client.?assertion"
)
WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
PASSWORD = r"\w*(?:pass(?:word|wd|wort|phrase|code)|pwd|secret)s?|(?!bypass|compass)\w*(?:pass|pw)|psk"
TOKEN = (
    r"\w*(?:token|authorization|cookies?|credentials?|sessionid|sessid)"
    r"|\w*(?:api|access|account|secret|private|auth|app|master|license|signing|encryption|consumer|ssh)keys?"
    r"|(?:master|o|basic)?auth|authentication|creds|bearer|jwt|hmac|pin|t?otp|cv[cv]|sig|signature|sid"
)
TOKEN_PAIRS = ("session id", "secret id", "client assertion", "access tokens", "api keys")
OPTIONS = frozenset(("code", "appid", "session"))
# `token_type` and `TokenExpiredError` are about a credential, and are none.
ABOUT_ONE = frozenset(
    """error exception warning failed failure denied expired invalid missing required found mismatch revoked exceeded
    type kind name names file path dir url uri endpoint host port server service provider method mode scheme source
    algorithm version format prefix pattern policy field column count length len size limit usage used status state
    enabled expiry expires expiration ttl timeout at in date time user username arn id ids index check job
    queue store manager decoder encoder filter handler factory repository""".split()  # noqa: SIM905
)
# `cache_key` and `NoSuchKey` find a record, and open nothing.
RECORD_KEYS = frozenset(
    """cache primary foreign unique duplicate composite partition sort range hash row routing idempotency dedup
    deduplication object s file bucket redis job queue lock parent message group translation config public such
    issue project missing unknown""".split()  # noqa: SIM905
)
FAULTS = frozenset(("invalid", "bad", "expired", "missing", "no", "wrong", "incorrect", "unknown", "unexpected"))


@lru_cache(maxsize=4096)
def sort_of(name: str) -> Sort | None:
    """Says which sort of credential a name such as `DB_PASSWORD` or `X-Api-Key` stands for, if any.

    A `key` may also be that of a record, so only its value can tell.
    """
    words, own = words_of(name), words_of(name.rstrip(".").rpartition(".")[2])
    if not own:
        return None
    if " ".join(own[-2:]) in TOKEN_PAIRS:
        return "token"
    if own[-1] in ABOUT_ONE:
        return None
    if any(re.fullmatch(PASSWORD, word) for word in own):
        return "password"
    if any(re.fullmatch(TOKEN, word) for word in own):
        return "token"
    if "key" in own:
        before = words[: words.index("key")]
        return "token" if before and before[-1] not in RECORD_KEYS | FAULTS else "key"
    return "option" if "".join(own) in OPTIONS else None


def is_error_class(name: str) -> bool:
    """Whether it reads like `InvalidToken`, whose colon is followed by a message."""
    own = name.rpartition(".")[2]
    return own[:1].isupper() and own.isalpha() and words_of(own)[0] in FAULTS


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(WORD, name)]

"""No credential in an error's text is shown, in any form that a language prints it in, and the rest stays readable."""

import json
import string
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unjam.base.masking import without_secrets
from unjam.base.text import excerpt

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=1000)
MARK = "Zq"  # Every part of a secret begins with it, and no other text has it.

NAMES = """password passwd pwd PGPASSWORD DB_PASSWORD db.password spring.datasource.password dbPassword Password
passphrase secret client_secret clientSecret SECRET_KEY aws_secret_access_key SecretAccessKey token access_token
accessToken refresh_token X-Auth-Token api_key apiKey apikey X-Api-Key AccountKey SharedAccessKey private_key
STRIPE_KEY Ocp-Apim-Subscription-Key credentials signature X-Amz-Signature sig session_id JSESSIONID""".split()  # noqa: SIM905

words = st.text(string.ascii_letters + string.digits, min_size=2, max_size=12).map(lambda word: MARK + word)
tokens = st.lists(words, min_size=1, max_size=3).flatmap(
    lambda parts: st.sampled_from("-_./+").map(lambda j: j.join(parts))
)
joints = st.sampled_from([" ", "  ", ", ", ";", "&", "=", ":", "'", '"', "\\", "#", "@", ")", "}", "é", "' ", '", '])
phrases = st.tuples(words, st.lists(st.tuples(joints, words).map("".join), max_size=3).map("".join)).map("".join)

# For any secret, since the language quotes it.
QUOTED = {
    "Python's keywords": lambda name, secret: f"connect(host='db', {name}={secret!r}, port=5432)",
    "Python's dict": lambda name, secret: repr({"user": "shop", name: secret, "port": 5432}),
    "Python's bytes": lambda name, secret: repr({name.encode(): secret.encode()}),
    "Python's pairs": lambda name, secret: repr([("user", "shop"), (name, secret)]),
    "Python's list": lambda name, secret: repr({name: [secret]}),
    "Python's source": lambda name, secret: f"settings[{name!r}] = {secret!r}",
    "JSON": lambda name, secret: json.dumps({name: secret, "user": "shop"}),
    "compact JSON": lambda name, secret: json.dumps({"a": {name: secret}}, separators=(",", ":")),
    "indented JSON": lambda name, secret: json.dumps({name: secret}, indent=2),
    "Node's inspect": lambda name, secret: f"{{ user: 'shop', {name}: {secret!r}, port: 5432 }}",
    "Node's Map": lambda name, secret: f"Map(1) {{ {name!r} => {secret!r} }}",
    "an assignment": lambda name, secret: f"{name} = {json.dumps(secret)}",
    "a name and a value": lambda name, secret: json.dumps([{"name": name, "value": secret}]),
    "an annotation": lambda name, secret: f"{name}: str = {secret!r}",
    "a query": lambda name, secret: f"GET https://api.example.com/v1?{urlencode({'a': 1, name: secret, 'b': 2})}",
    "a form": lambda name, secret: urlencode({"grant_type": "refresh", name: secret}),
    "a login": lambda _, secret: f"amqps://shop:{quote(secret, safe='')}@broker:5671/shop",
}
# For a secret of one word.
BARE = (
    "{name}={secret}", "{name} = {secret}", "{name}: {secret}", "{name}:{secret}", "--{name} {secret}",
    "--{name}={secret}", "-D{name}={secret}", "Server=db;{name}={secret};Database=shop",
    "host=db {name}={secret} port=1",
    "Login[user=shop, {name}={secret}]", "Login({name}={secret}, user=shop)", "{{user=shop, {name}={secret}}}",
    "<{name}>{secret}</{name}>", "POST /v1 HTTP/1.1\r\n{name}: {secret}\r\nHost: api", '[{name}:"{secret}"]',
    "Authorization: Bearer {secret}", "authorization: Basic {secret}==", "Authorization: Token {secret}",
    "Proxy-Authorization: Digest username=shop, response={secret}", "{{'Authorization': 'Bearer {secret}'}}",
    "Authorization=[Bearer {secret}]", "Cookie: theme=dark; shop={secret}", "Set-Cookie: s={secret}; Path=/",
    "https://maps.example.com/route?key={secret}&from=a", "https://a.blob.example.com/b?sv=2024&sig={secret}%3D",
    "/callback?code={secret}", "AccountName=shop;AccountKey={secret}==;EndpointSuffix=example.com",
    "jdbc:sqlserver://db;user=shop;password={secret};encrypt=true", "redirect=%2Fa%3F{name}%3D{secret}%26b%3D1",
    "user%5B{name}%5D={secret}&a=1", "{{\\u0022{name}\\u0022:\\u0022{secret}\\u0022}}", "{name} -> {secret}",
    "Authorization: Custom {secret}",
    "{name}:\n  {secret}", "{{ {name}: \x1b[32m'a {secret}'\x1b[39m }}",
    "&#34;{name}&#34;:&#34;{secret}&#34;", '<ns:{name} Type="a">{secret}</ns:{name}>', "\x1b[36m{name}\x1b[0m={secret}",
    "<{name}><![CDATA[{secret}]]></{name}>", '<add key="{name}" value="{secret}"/>', "Password=a {secret};Server=db",
    "{{Authorization=SharedKey shop:{secret}}}", "Cookie=lang=en; remember-me={secret}", "password=a|b={secret}",
    "https://a.example/?passkey={secret}", "unexpected password={secret}", "Key (token, id)=({secret}, 5) exists",
    "on field 'password': rejected value [{secret}]; codes", "[parameters: ('shop', '{secret}')]",
    "Command 'mysqldump -u shop -p{secret} shop' failed", "['redis-cli', '-a', '{secret}']",
    "Invalid header value b'{secret}'", "command: {{ name: 'auth', args: [ 'default', '{secret}' ] }}",
    "Invalid API key {secret}0123456789abcdef=", "InvalidToken: {secret}0123456789abcdef=",
)  # fmt: skip
WRAPPINGS = (
    lambda text: text,
    lambda text: f"Error: request failed with {text} (attempt 3)",
    lambda text: json.dumps({"error": text}),
    lambda text: json.dumps({"body": json.dumps({"error": text})}),
    lambda text: repr(ValueError(text)),
)
names, wrappings = st.sampled_from(NAMES), st.sampled_from(WRAPPINGS)
quoted = st.builds(lambda form, name, secret: QUOTED[form](name, secret), st.sampled_from(list(QUOTED)), names, phrases)
bare = st.builds(lambda form, name, secret: form.format(name=name, secret=secret), st.sampled_from(BARE), names, tokens)
errors = st.builds(lambda wrap, text: wrap(text), wrappings, quoted | bare)


@SEEDED
@given(errors)
def test_secret_is_masked_in_every_form_and_masking_again_changes_nothing(error):
    assert MARK in error
    assert MARK not in (masked := without_secrets(error))
    assert MARK not in without_secrets(f"{error}\nCaused by: {error}")
    assert without_secrets(masked) == masked


@SEEDED
@given(st.sampled_from(["Python's keywords", "Python's dict", "JSON", "Node's inspect"]), names, phrases, st.data())
def test_secret_is_masked_where_the_store_cut_it_short(form, name, secret, data):
    error = QUOTED[form](name, secret)
    assert MARK not in without_secrets(error[: data.draw(st.integers(0, len(error)))])


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ('connect(host="db", password="x") failed', 'connect(host="db", password="***") failed'),
        ("{'user': 'shop', 'password': 'two words'}", "{'user': 'shop', 'password': '***'}"),
        ("Login[password=two words, user=shop]", "Login[password=***, user=shop]"),
        ("sent Authorization: Bearer a.b to the API", "sent Authorization: Bearer *** to the API"),
        ("GET https://a.example/r?key=x&from=a answered 403", "GET https://a.example/r?key=***&from=a answered 403"),
        ("AccountName=shop;AccountKey=x==;Suffix=a", "AccountName=shop;AccountKey=***;Suffix=a"),
        ("rejected eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.abc as old", "rejected *** as old"),
        ("-----BEGIN PRIVATE KEY-----\nMIIE\n-----END", "-----BEGIN PRIVATE KEY-----***-----END"),
        ("CREATE USER shop IDENTIFIED BY 'x' failed", "CREATE USER shop IDENTIFIED BY '***' failed"),
        ("Can't retry shop.poll[4f2a] args:('card',) kwargs:{'a': 1}", "Can't retry shop.poll[4f2a] args:***"),
        ("Error sending result: '{1: 2}'. Reason: 'TypeError()'.", "Error sending result: ***"),
        ("no integer [input_value='card', input_type=str]", "no integer [input_value=***, input_type=str]"),
    ],
)  # fmt: skip
def test_only_the_secret_goes(error, shown):
    assert without_secrets(error) == shown


ORDINARY = """
SyntaxError: Unexpected token < in JSON at position 0
SyntaxError: Unexpected token '}', "{a:}" is not valid JSON
KeyError: 'password'
Access denied for user 'shop'@'10.0.0.7' (using password: YES)
FATAL: password authentication failed for user "shop"
400 max_tokens=4096 is more than the model allows
TokenExpiredError: jwt expired
cryptography.fernet.InvalidToken: the message was changed
NoSuchKey: The specified key does not exist. Key: reports/2026/01.csv
miss for cache_key=orders:42
duplicate key value violates unique constraint "orders_pkey" Key (id)=(7) already exists.
Duplicate entry '7' for key 'PRIMARY'
connect ECONNREFUSED auth:8080
token:refresh has not run for 2h
Could not refresh token: connection refused
Failed to fetch secret: 403 Forbidden
at login (/app/src/auth.js:10:5)
secret "db-login" not found
missing required fields: ['user', 'password', 'host']
token_type=bearer expires_in=3600 status_code=401
password: must be at least 8 characters
Bearer token is missing
Basic authentication is disabled
Error during authorization: upstream returned 503 for /login
Could not get the access token: AADSTS7000215: Invalid client secret provided
Unrecognized token 'foo': was expecting a JSON String
AssertionError in issue_key=SHOP-12
exit code=137 on https://ci.example.com/jobs/7?page=2
"""


@pytest.mark.parametrize("error", ORDINARY.strip().splitlines())
def test_ordinary_error_stays_as_it_is(error):
    assert without_secrets(error) == error


def test_names_of_jobs_beside_an_error_stay():
    late = "Late: password:reset, auth:SyncUsers, token:refresh-expired-sessions."
    assert without_secrets(f"{late} Error: token=x", has_names=True) == f"{late} Error: token=***"


def test_long_error_is_never_cut_inside_a_login():
    for padding in range(2960, 3000):
        assert MARK not in excerpt(f"token={'x' * padding} redis://:{MARK}{MARK}@cache")

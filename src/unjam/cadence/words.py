"""A cron pattern in English."""

from functools import lru_cache

from cron_descriptor import ExpressionDescriptor, FormatError, Options, WrongArgumentError

from unjam.cadence.pattern import Pattern


@lru_cache(maxsize=4096)
def describe(pattern: Pattern) -> str | None:
    fields = pattern.fields[1:] if pattern.fields[0] == "0" else pattern.fields
    options = Options(use_24hour_time_format=True, locale_code="en_US")
    try:
        sentence: str = ExpressionDescriptor(" ".join(fields), options).get_description()
    except (FormatError, WrongArgumentError):
        return None
    if not pattern.days.either:  # cron_descriptor knows only crontab's rule, under which either kind of day will do
        sentence = sentence.replace(", or ", ", only ")
    return sentence[0].lower() + sentence[1:]

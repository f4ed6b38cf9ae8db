"""Parses a formatted number, with thousands separators, either decimal separator, accounting notation or a unit.

It distinguishes a quantity, such as `5 kg` or `EUR 100`, from a code, such as `A12` or `3rd`.
"""

from __future__ import annotations

import math
import re
import unicodedata
from typing import NamedTuple


def _split_words(text: str) -> set[str]:
    return set(text.split())


# ISO 4217, without the codes that are also everyday words or abbreviations, such as ALL and TOP.
_CURRENCY_CODES = _split_words(
    """AED AFN AMD AOA ARS AUD AZN BDT BGN BHD BRL BWP BYN CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP ETB EUR FJD GBP
    GEL GHS GTQ HKD HNL HRK HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KHR KRW KWD KZT LBP LKR MAD MDL MKD MMK MNT MUR
    MXN MYR MZN NAD NGN NOK NPR NZD OMR PEN PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SEK SGD THB TND TRY TTD TWD TZS UAH
    UGX USD UYU UZS VES VND XAF XOF ZAR ZMW BTC ETH RMB"""
)
_CURRENCY_WORDS = _split_words("Rs Rp RM kr Kr Fr SFr zł Kč Ft lei Ksh KSh TL руб грн 円 元 원")  # noqa: RUF001
# These need no space before the number. Others, as in CAD123 or RM101, would as likely start a code.
_UNAMBIGUOUS_CURRENCIES = _split_words("EUR USD GBP CHF JPY INR CNY Rs Rp kr")
_MEASUREMENT_UNITS = _split_words(
    """mg μg ug mcg g kg t oz lb ton nm μm um mm cm dm m km in ft yd mi ha sqm sqft ml mL cl dl l L cc gal ns μs us ms s
    sec min h hr d wk mo yr second minute hour day week month year mph kph kmh kn kt rpm bpm fps Hz kHz MHz GHz mW W kW
    MW GW Wh kWh MWh hp mV V kV mA mAh Ah J kJ MJ cal kcal Nm kN Pa hPa kPa MPa bar mbar psi mmHg dB dBm lx ppm ppb mol
    mmol kB KB MB GB TB KiB MiB GiB TiB kb mb gb Mb Gb kbp Mbp Gbp px pt pc pcs mpg deg ° °C °F ‰ Ω"""
)
_UNIT_ALIASES = {
    "€": "EUR",
    "£": "GBP",
    "₹": "INR",
    "$": "USD",
    "US$": "USD",
    "Kg": "kg",
    "KG": "kg",
    "Km": "km",
    "KM": "km",
    "L": "l",
    "mL": "ml",
    "oC": "°C",
    "° C": "°C",
    "° F": "°F",
}
# Ordinals, multipliers, times and dates.
_NON_UNIT_SUFFIXES = _split_words(
    """st nd rd th bn mn mio thousand million billion lakh crore am pm a.m p.m jan feb mar apr may jun jul aug sep sept
    oct nov dec january february march april june july august september october november december"""
)
_SINGLE_WORD_PATTERN = re.compile(r"(?:[^\W\d_]|[°/])[\w°/.^·%]*")
_DATE_SUFFIX_PATTERN = re.compile(r"/\w+/\d")  # after the 31 of 31/12/2024
_TWO_WORD_UNIT_PATTERN = re.compile(r"[a-z.]+ [a-z]+")  # sq ft, per night

MISSING_VALUE_MARKERS = {"", "na", "n/a", "nan", "null", "none", "?", "-", "--", ".", "#n/a", "\u2013", "\u2014"}
_MAX_NUMBER_LENGTH = 400  # Enough characters for any float without an exponent.
_NUMERIC_LITERALS = {
    "true": 1.0,
    "false": 0.0,
    "inf": math.inf,
    "infinity": math.inf,
    "-inf": -math.inf,
    "-infinity": -math.inf,
}
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # By decimal separator.
_NUMBER_WITH_UNIT_PATTERN = re.compile(
    r"""(?P<opening>[-+(]?)
    (?P<before>(?:[^\d(),.+-]++(?:(?<=[a-z])\.)?\ *)?)
    (?P<number>
        [-+(]?[.,]?\d(?:[\d.,]|[\ '\u2019](?=\d{3}(?!\d)))*+
        (?:[eE][-+]?\d+)?
        (?:[-)](?!\w))?
    )
    (?P<after>.*?)
    (?P<closing>[-)]?)""",
    re.VERBOSE,
)
_ZERO_CENTS_PATTERN = re.compile(r"(?<=\d[.,])-+$")  # 5,- is five
_UNGROUPED_NUMBER_PATTERNS = {
    separator: re.compile(rf"[-+]?(\d+([{separator}]\d*)?|[{separator}]\d+)([eE][-+]?\d+)?") for separator in ".,"
}
# Digits are in groups of three, or of two above the first thousand, as in India.
_GROUPED_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+]?[1-9](\d{{0,2}}([{group}]\d{{3}})*|\d?([{group}]\d\d)+)[{group}]\d{{3}}([{decimal}]\d*)?"
    )
    for decimal, group in _THOUSANDS_SEPARATORS.items()
}


class ParsedNumber(NamedTuple):
    values_by_separator: dict[str, float]  # The value for each decimal separator with which the text is valid.
    unit: str  # "" if there is none.


def parse_number(text: str) -> ParsedNumber | None:
    """Return the value and the unit of `text`, or None if it is not a number."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    text = unicodedata.normalize("NFKC", text).strip().replace("\u2212", "-").replace("\u2013", "-")
    if text.lower() in _NUMERIC_LITERALS:
        return ParsedNumber(dict.fromkeys(".,", _NUMERIC_LITERALS[text.lower()]), "")
    match = _NUMBER_WITH_UNIT_PATTERN.fullmatch(text)
    if not match:
        return None
    unit = _parse_unit(match["before"], match["number"], match["after"])
    values_by_separator = _parse_with_each_separator(match["opening"] + match["number"] + match["closing"])
    if unit is None or not values_by_separator:
        return None
    return ParsedNumber(values_by_separator, unit)


def normalize_unit(unit: str) -> str:
    """Return one form for `day` and `days`, or `€` and `EUR`. Symbols are case-sensitive, since mW is not MW."""
    if unit.upper() in _CURRENCY_CODES:
        return unit.upper()
    if len(unit) > 2:
        unit = unit.removesuffix("s")
    if unit.istitle() and len(unit) > 2 and unit not in _MEASUREMENT_UNITS:
        unit = unit.lower()
    return _UNIT_ALIASES.get(unit, unit)


def is_currency_or_percent(unit: str) -> bool:
    if unit == "%" or unit in _CURRENCY_CODES or unit in _CURRENCY_WORDS:
        return True
    symbol = re.sub(r"^[A-Z]{1,3}", "", unit)  # as in R$ and HK$
    return len(symbol) == 1 and unicodedata.category(symbol) == "Sc"


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` is a currency, a common measurement unit, or a ratio that starts with one, such as km/h."""
    first_part = re.split(r"[/ ]", unit)[0]
    normalized_unit = normalize_unit(first_part.rstrip("^23"))
    return (
        is_currency_or_percent(first_part)
        or is_currency_or_percent(normalized_unit)
        or normalized_unit in _MEASUREMENT_UNITS
    )


def _parse_with_each_separator(number: str) -> dict[str, float]:
    number = _ZERO_CENTS_PATTERN.sub("", re.sub(r"[ '\u2019]", "", number))
    if number.endswith("-") or (number.startswith("(") and number.endswith(")")):  # Accounting notation.
        number = "-" + number[:-1].removeprefix("(")
    return {
        separator: float(number.replace(thousands_separator, "").replace(separator, "."))
        for separator, thousands_separator in _THOUSANDS_SEPARATORS.items()
        if _UNGROUPED_NUMBER_PATTERNS[separator].fullmatch(number)
        or _GROUPED_NUMBER_PATTERNS[separator].fullmatch(number)
    }


def _parse_unit(text_before: str, number: str, text_after: str) -> str | None:
    """Return the unit in the text around `number`, "" if there is no such text, or None if it is not a unit."""
    prefix = text_before.strip().removesuffix(".")
    suffix = text_after.strip().removesuffix(".")
    if prefix and not _is_valid_unit_prefix(prefix, number, is_attached=text_before == prefix):
        return None
    if text_after and not _is_valid_unit_suffix(suffix, is_attached=not text_after[0].isspace()):
        return None
    return " ".join(dict.fromkeys(filter(None, (prefix, suffix))))


def _is_valid_unit_prefix(prefix: str, number: str, is_attached: bool) -> bool:
    if not is_currency_or_percent(prefix):
        return False
    if not prefix.isalpha():
        return True
    if re.match(r"0\d", number) or (is_attached and number.startswith("-") and number[1:].isdigit()):
        return False
    return not is_attached or prefix in _UNAMBIGUOUS_CURRENCIES or not number.isdigit()


def _is_valid_unit_suffix(suffix: str, is_attached: bool) -> bool:
    if is_known_unit(suffix):
        return " " not in suffix or bool(_TWO_WORD_UNIT_PATTERN.fullmatch(suffix)) or suffix in _UNIT_ALIASES
    if suffix.lower() in _NON_UNIT_SUFFIXES or suffix in ("k", "M"):
        return False
    if _DATE_SUFFIX_PATTERN.match(suffix):
        return False
    if is_attached and not suffix.startswith("/"):
        return False
    return bool(_SINGLE_WORD_PATTERN.fullmatch(suffix) or _TWO_WORD_UNIT_PATTERN.fullmatch(suffix))

"""A synthetic stream of support tickets, as raw records, whose generating rules change at known rows.

A message consists of a greeting, a complaint, an optional urgency phrase and a closing.
"""

from __future__ import annotations

import bisect
import datetime
import itertools
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..preprocessing.dataframes import to_column_array
from ..preprocessing.values import Name
from .base import CHUNK_ROWS, Columns, SyntheticStream, check_minimum

# By topic. "{}" stands for one of `PRODUCTS`.
COMPLAINTS = {
    "invoice": (
        "the invoice for my {} shows the wrong total",
        "my card was charged twice for the {}",
        "please send a copy of the invoice",
        "there is a fee on my invoice that I was never told about",
        "I was charged after I cancelled",
    ),
    "parcel": (
        "the parcel with my {} has not arrived",
        "the courier left my parcel at the wrong address",
        "tracking says delivered, but there is no {} here",
        "the parcel came open and the {} is scratched",
        "can the courier bring it on another day",
    ),
    "fault": (
        "the {} shows an error and stops",
        "since the update the app crashes when it starts",
        "my {} crashes after a few minutes",
        "I get an error when I connect the {}",
        "the screen of the {} stays dark",
    ),
    "password": (
        "I forgot my password and cannot log in",
        "the link to reset my password has expired",
        "my password is refused on the {}",
        "I am locked out after three tries",
        "the code to log in never reaches me",
    ),
    "profile": (
        "how do I change the name on my profile",
        "please close my account and delete my data",
        "I want to add a colleague to our account",
        "my profile still shows our old address",
        "can you merge my two accounts",
    ),
}
# These fit any topic, so only the other columns can predict the queue.
VAGUE_COMPLAINTS = ("something is wrong with my {}", "I have the same trouble as last time", "please call me back")
PRODUCTS = ("router", "printer", "tablet", "camera", "speaker", "watch")
GREETINGS = ("", "", "Hello, ", "Hi, ", "Dear team, ", "Sorry to bother you, but ")
URGENCY_PHRASES = (" This is urgent!", " It is urgent, we cannot work.", " Please fix it immediately.")
CLOSINGS = ("", "", " Thanks.", " Thank you for your help.", " Kind regards.", " Let me know what you need.")


TicketRecord = dict[Name, Any]


class RuleChange(NamedTuple):
    description: str
    affected_names: set[Name]  # the columns and classes that the change affects


_PASSWORD_QUEUE_CHANGE, _PRICE_CHANGE, _CHAT_CHANNEL_CHANGE, _URGENCY_CHANGE = range(4)
_RULE_CHANGES = (
    RuleChange("tickets about passwords move from the queue technical to accounts", {"message", "queue"}),
    RuleChange("amounts triple", {"amount"}),
    RuleChange("most tickets about invoices and parcels come by chat", {"channel"}),
    RuleChange("a plea in the message no longer raises the priority", {"message", "priority"}),
)

_TOPICS = tuple(COMPLAINTS)
_QUEUE_BY_TOPIC = {
    "invoice": "billing",
    "parcel": "shipping",
    "fault": "technical",
    "password": "technical",
    "profile": "accounts",
}
_MEDIAN_AMOUNT_BY_TOPIC = {"invoice": 120, "parcel": 60, "fault": 40, "password": 15, "profile": 15}
_DEFAULT_CHANNEL_BY_TOPIC = {
    "invoice": "email",
    "parcel": "phone",
    "fault": "web",
    "password": "web",
    "profile": "email",
}
_CHANNELS = ("email", "phone", "web", "chat")

_CUSTOMER_COUNT = 5000
# Customer frequencies follow Zipf's law.
_CUMULATIVE_CUSTOMER_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(3, _CUSTOMER_COUNT + 3)))
_START_TIME = datetime.datetime(2023, 1, 2)
_PEAK_TICKETS_PER_HOUR = 3  # the arrival rate during office hours


class Customer(NamedTuple):
    name: str
    preferred_topic: str
    is_key_account: bool


class Tickets(SyntheticStream):
    """Synthetic support tickets `(x, y)`, with text, a timestamp, an id and thousands of customers.

    `queue` follows the topic of the message, and each customer has a preferred topic. `priority` rises with an urgency
    phrase in the message, a large amount, a key account, and a time outside office hours. `refund` depends on the topic
    and the amount. Every iteration yields the same rows.

    Parameters
    ----------
    concepts
        The number of consecutive concepts. There are four rule changes, which are then undone in the same order.
    length
        The number of rows per concept.
    seed
        The random seed.

    Attributes
    ----------
    change_points
        The first row of each later concept, and the columns and classes that changed there.
    changes
        The same rows, each with its change in words.

    Examples
    --------
    >>> stream = Tickets(concepts=3, length=1000)
    >>> x, y = next(iter(stream))
    >>> list(x), list(y)
    (['ticket', 'opened', 'customer', 'channel', 'amount', 'message'], ['queue', 'priority', 'refund'])
    >>> stream.changes[2000]
    'amounts triple'
    """

    classes = ("queue", "priority", "refund")

    def __init__(self, *, concepts: int = 5, length: int = 5000, seed: int = 0) -> None:
        check_minimum("concepts", concepts, 1)
        check_minimum("length", length, 1)
        self.concepts = concepts
        self.length = length
        self.seed = seed
        self.change_points: dict[int, set[Name]] = {}
        self.changes: dict[int, str] = {}
        for concept in range(1, concepts):
            change_index = (concept - 1) % len(_RULE_CHANGES)
            change = _RULE_CHANGES[change_index]
            prefix = "" if change_index in _get_active_changes(concept) else "undone: "
            self.change_points[concept * length] = set(change.affected_names)
            self.changes[concept * length] = prefix + change.description

    def __len__(self) -> int:
        return self.concepts * self.length

    def __iter__(self) -> Iterator[tuple[TicketRecord, TicketRecord]]:
        generator = _TicketGenerator(random.Random(int(self.seed)))
        for concept in range(self.concepts):
            generator.active_changes = _get_active_changes(concept)
            for _ in range(self.length):
                yield generator.generate_ticket()

    def iter_chunks(self) -> Iterator[tuple[Columns, Columns]]:
        """Yield the stream in the form of `columns`, a few thousand rows at a time."""
        rows = iter(self)
        while chunk := list(itertools.islice(rows, CHUNK_ROWS)):
            yield _to_columns(chunk)


class _TicketGenerator:
    """Generates consecutive tickets under the rule changes in `active_changes`."""

    def __init__(self, rng: random.Random) -> None:
        self.active_changes: set[int] = set()
        self._rng = rng
        self._ticket_count = 0
        self._now = _START_TIME
        # The ids are shuffled so that a name does not reveal the customer's frequency.
        customer_ids = rng.sample(range(_CUSTOMER_COUNT), _CUSTOMER_COUNT)
        self._customers = [
            Customer(f"C{customer_id:04}", rng.choice(_TOPICS), self._sample_bernoulli(0.25))
            for customer_id in customer_ids
        ]

    def generate_ticket(self) -> tuple[TicketRecord, TicketRecord]:
        rng = self._rng
        self._ticket_count += 1
        self._advance_to_next_arrival()
        customer = self._sample_customer()
        topic = customer.preferred_topic if self._sample_bernoulli(0.5) else rng.choice(_TOPICS)
        amount = _MEDIAN_AMOUNT_BY_TOPIC[topic] * rng.lognormvariate(0, 0.8)  # before any price change
        is_urgent = self._sample_bernoulli(0.2)
        x: TicketRecord = {
            "ticket": f"T{self._ticket_count:06}",
            "opened": self._now.isoformat(timespec="seconds"),
            "customer": customer.name,
            "channel": self._sample_channel(topic),
            "amount": round(3 * amount if _PRICE_CHANGE in self.active_changes else amount, 2),
            "message": self._sample_message(topic, is_urgent),
        }
        is_refunded = self._sample_bernoulli(0.9 if topic in ("invoice", "parcel") and amount < 80 else 0.03)
        y: TicketRecord = {
            "queue": self._sample_queue(topic),
            "priority": self._sample_priority(customer, amount, is_urgent),
            "refund": "yes" if is_refunded else "no",
        }
        return x, y

    def _sample_bernoulli(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _sample_customer(self) -> Customer:
        cumulative_weight = self._rng.random() * _CUMULATIVE_CUSTOMER_WEIGHTS[-1]
        return self._customers[bisect.bisect(_CUMULATIVE_CUSTOMER_WEIGHTS, cumulative_weight)]

    def _is_office_hour(self) -> bool:
        return 8 <= self._now.hour < 18

    def _advance_to_next_arrival(self) -> None:
        """Advance the time by a Poisson process that is thinned at night and at weekends."""
        while True:
            seconds = math.ceil(self._rng.expovariate(_PEAK_TICKETS_PER_HOUR / 3600))
            self._now += datetime.timedelta(seconds=seconds)
            hour_factor = 1.0 if self._is_office_hour() else 0.2
            day_factor = 1.0 if self._now.weekday() < 5 else 0.3
            if self._sample_bernoulli(hour_factor * day_factor):
                return

    def _sample_channel(self, topic: str) -> str:
        if self._sample_bernoulli(0.4):
            return self._rng.choice(_CHANNELS)
        if _CHAT_CHANNEL_CHANGE in self.active_changes and topic in ("invoice", "parcel"):
            return "chat"
        return _DEFAULT_CHANNEL_BY_TOPIC[topic]

    def _sample_message(self, topic: str, is_urgent: bool) -> str:
        rng = self._rng
        complaints = VAGUE_COMPLAINTS if self._sample_bernoulli(0.12) else COMPLAINTS[topic]
        opening = rng.choice(GREETINGS) + rng.choice(complaints).format(rng.choice(PRODUCTS))
        urgency_phrase = rng.choice(URGENCY_PHRASES) if is_urgent else ""
        return f"{opening[0].upper()}{opening[1:]}.{urgency_phrase}{rng.choice(CLOSINGS)}"

    def _sample_queue(self, topic: str) -> str:
        if self._sample_bernoulli(0.03):  # Label noise: the ticket is misfiled.
            topic = self._rng.choice(_TOPICS)
        if topic == "password" and _PASSWORD_QUEUE_CHANGE in self.active_changes:
            return "accounts"
        return _QUEUE_BY_TOPIC[topic]

    def _sample_priority(self, customer: Customer, amount: float, is_urgent: bool) -> str:
        severity = customer.is_key_account + (amount > 120) + (not self._is_office_hour())
        if is_urgent and _URGENCY_CHANGE not in self.active_changes:
            severity += 2
        noisy_severity = self._rng.gauss(severity, 0.25)
        if noisy_severity > 1.5:
            return "high"
        return "normal" if noisy_severity > 0.5 else "low"


def _get_active_changes(concept: int) -> set[int]:
    """Return the indices of the rule changes that apply in `concept`. Each concept toggles the next change."""
    cycle, step = divmod(concept, len(_RULE_CHANGES))
    return set(range(step, len(_RULE_CHANGES)) if cycle % 2 else range(step))


def _to_columns(rows: list[tuple[TicketRecord, TicketRecord]]) -> tuple[Columns, Columns]:
    first_x, first_y = rows[0]
    X = {name: to_column_array([x[name] for x, _ in rows]) for name in first_x}
    Y = {name: to_column_array([y[name] for _, y in rows]) for name in first_y}
    return X, Y

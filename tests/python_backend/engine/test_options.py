"""Whatever its options, a stream speaks or gets an InvalidError that names the cause."""

import json
import subprocess
import sys
from dataclasses import fields

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from helpers.rig import Rig
from tritone import InvalidError
from tritone_backend.options import Options, parse_json
from tritone_backend.text.languages import NAMES

OPTION_NAMES = [option.name for option in fields(Options)]

ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud800\0/.a "), max_size=6)
EDGE_NUMBERS = [0, -1, 2, 4, 10, 0.25, 5e-324, 1e-40, 1e308, 2**63, 2**64, 10**400]
EDGE_VALUES = st.sampled_from([*EDGE_NUMBERS, "", "x" * 300, "../default"])
ANY_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ANY_TEXT | EDGE_VALUES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=4,
)
VALID_VALUES = {
    "voice": st.just("default"),
    "seed": st.integers(0, 2**64 - 1),
    "temperature": st.floats(0, 2),
    "max_hold_ms": st.floats(0, 3_600_000),
    "flush_mid_sentence": st.booleans(),
    "language": st.sampled_from([*NAMES, "auto", "", "pt_BR", "French"]),
    "normalize": st.booleans(),
    "pronunciations": st.dictionaries(st.sampled_from(["hi", "HI!", "**"]), st.text(max_size=4)),
    "speed": st.floats(0.25, 4),
    "volume": st.floats(0, 2),
}


def as_json(value):
    return json.dumps(value).encode()


NEARLY_VALID = st.builds(
    lambda valid, arbitrary: as_json({**valid, **arbitrary}),
    st.fixed_dictionaries({}, optional=VALID_VALUES),
    st.dictionaries(st.sampled_from([*OPTION_NAMES, "\ud800"]), ANY_VALUE, max_size=2),
)


@pytest.fixture(scope="module")
def one_slot(bundle, builtin_stages):
    return Rig(bundle, slots=1, stages=builtin_stages)


@settings(max_examples=120)
@given(NEARLY_VALID | NEARLY_VALID | st.binary(max_size=12) | ANY_VALUE.map(as_json))
@example(b"[" * 16_000)
@example(b'{"seed": ' + b"9" * 5000 + b"}")
@example(b'{"temperature": 5e-324, "speed": 0.25}')
@example('{"speed": NaN}'.encode("utf-16"))
def test_any_options_are_refused_with_a_cause_or_spoken_with(one_slot, data):
    try:
        caller = one_slot.open(**parse_json(data))
    except InvalidError as error:
        message = str(error).encode().decode()  # it must be able to go on the wire
        causes = ["OPTIONS", "option", "pronunciation", "does not speak", *OPTION_NAMES]
        assert any(cause in message for cause in causes)
    else:
        caller.write("Hi", end=True)
        one_slot.run()
        assert caller.ending in ("complete", "runaway")
    assert one_slot.engine.free_slots == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"speed": True}, "speed must be a number from 0.25 to 4, not True"),
        ({"speed": "1"}, "speed must be a number from 0.25 to 4, not '1'"),
        ({"speed": 4.01}, "speed must be a number from 0.25 to 4, not 4.01"),
        ({"guidance": float("nan")}, "guidance must be a number from 1 to 10, not nan"),
        ({"temperature": 10**400}, "temperature must be a number from 0 to 2, not 1000"),
        ({"seed": 1.0}, f"seed must be a whole number from 0 to {2**64 - 1}, not 1.0"),
        ({"seed": 2**64}, f"seed must be a whole number from 0 to {2**64 - 1}, not {2**64}"),
        ({"normalize": 0}, "normalize must be true or false, not 0"),
        ({"instruction": "\ud800"}, "instruction must be text, not '\\ud800'"),
        ({"voice": b"default"}, "unknown voice b'default': give its name"),
        ({"pronunciations": ["a"]}, "pronunciations must map at most 1,000 written words"),
        ({"pronunciations": {"a": "b" * 201}}, "pronunciation of 'a' must be text of up to 200"),
        ({"pronunciations": {"a": "\ud800"}}, "pronunciation of 'a' must be text"),
        ({"pronunciations": {"a " * 9: "c"}}, "a pronunciation is for 1 to 8 written words"),
        ({"volume": 2.1}, "volume must be a number from 0 to 2, not 2.1"),
        ({"language": "es"}, "this model does not speak spanish: it has auto, english"),
        ({"pronunciations": {"a" * 49: "b"}}, "written words of up to 48 characters"),
    ],
)
def test_an_error_names_the_option_what_it_allows_and_the_value(one_slot, values, message):
    with pytest.raises(InvalidError) as raised:
        one_slot.engine.check(values)
    assert message in str(raised.value)


@pytest.mark.parametrize("name", OPTION_NAMES)
def test_every_option_is_checked(one_slot, name):
    with pytest.raises(InvalidError, match=r"must|unknown voice"):
        one_slot.engine.check({name: [1]})


def test_the_engine_imports_without_pydantic():
    program = "import sys; sys.modules['pydantic'] = None; import tritone_backend.engine.engine"
    subprocess.run([sys.executable, "-c", program], check=True)

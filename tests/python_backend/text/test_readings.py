"""What a bank, a clinic, a shop, an airline and a coding assistant write, and how it is said."""

# ruff: noqa: E501 (a spoken form stays on one line)

import html
import re

import pytest

from helpers.support import ROOT
from helpers.text import assert_said_wherever_it_is_split

# Each pair of lines is a text and its spoken form. A ⏎ is a line break.
READINGS = r"""
To repeat, press *.
To repeat, press star.

followed by the # key
followed by the pound key

Dial *67, or enter 1234#. Press **#**.
Dial star six seven, or enter one two three four pound. Press pound.

Your order # 4821 has *5 items* in it.
Your order number four eight two one has five items in it.

The verification code is 482913.
The verification code is four eight two nine one three.

the card ending in 1984, and the year ending in 1984
the card ending in one nine eight four, and the year ending in nineteen eighty-four

The offer ends in 2027. The card that ends in 2027. Order 250 widgets.
The offer ends in twenty twenty-seven. The card that ends in two zero two seven. Order two hundred fifty widgets.

Your code is:⏎⏎**4821**⏎⏎| PIN | 4821 |
Your code is: four eight two one. PIN, four eight two one.

Checking (…4821) of Dr. A. Patel, seats 12A–12C, $35 ea.
Checking (ending in four eight two one) of Doctor A, Patel, seats twelve A to twelve C, thirty-five dollars each.

PIN: 42. Account 4471 2291. Call 300 people. Order 500 units.
PIN: four two. Account four four seven one, two two nine one. Call three hundred people. Order five hundred units.

A7X-40Z9, seat 14C, flight UA 482
A seven X four zero Z nine, seat fourteen C, flight UA four eight two

It is spelled B-A-K-E-R. B A K E R. Thanks.
It is spelled B, A, K, E, R. B A K E R. Thanks.

40 Alder St, Dayton, OH 45402
forty Alder Street, Dayton, Ohio, four five four zero two

9 Birch Ave, 708 N 1st St, 12 Oak Dr. Then ask Dr. Lee, MD.
nine Birch Avenue, seven hundred eight North first Street, twelve Oak Drive. Then ask Doctor Lee, MD.

2027/03/18 or 18.03.2027
March eighteenth, twenty twenty-seven or March eighteenth, twenty twenty-seven

4/9/08, due on 3/4, MAY 21ST, on 3/4 of them
April ninth, two thousand eight, due on March fourth, May twenty-first, on three quarters of them

Mon-Fri, 8am-6pm ET
Monday to Friday, eight A M to six P M Eastern

9:00 am - 5:30 pm, or 5.30 pm
nine A M to five thirty P M, or five thirty P M

Sun 10 a.m.–2 p.m. PT. The Sun is out.
Sunday ten A M to two P M Pacific. The Sun is out.

1 1/2 cups, 85/100, a 5/32 bit. Rated 4.5/5
one and a half cups, eighty-five out of one hundred, a five thirty-seconds bit. Rated four point five out of five

9 - 4 = 5, 6x9 feet, 2^10, 10⁶
nine minus four equals five, six by nine feet, two to the power of ten, ten to the power of six

Take it 2-3 times a day for 7 - 10 days.
Take it two to three times a day for seven to ten days.

The area is $\pi r^2$, and half is $\frac{A}{2}$.
The area is pi r squared, and half is A over two.

It is $5 and $6, or \(x = \sqrt{2}\).
It is five dollars and six dollars, or x equals the square root of two.

a 120-day trial, the mid-1990s, the late-70s
a one hundred twenty day trial, the mid nineteen nineties, the late seventies

$15/wk, 18" wide, 4 m³, 12 V / 2 A
fifteen dollars per week, eighteen inches wide, four cubic meters, twelve volts, two amperes

$3 bn, ₩5,000, USD 50, a $35 fee, $5-10 million
three billion dollars, five thousand South Korean won, fifty U S dollars, a thirty-five dollar fee, five to ten million dollars

80 s, 12 m2, 2.5 M views, 12 S 1st st, august 23
eighty seconds, twelve square meters, two point five million views, twelve South first Street, August twenty-third

He said "I am 18" at 5'11".
He said "I am eighteen" at five foot eleven.

BP 120/80, 250mg/5mL, 25 mcg
BP one hundred twenty over eighty, two hundred fifty milligrams per five milliliters, twenty-five micrograms

King George VI opened Part IV. Start an IV.
King George the sixth opened Part four. Start an I V.

PLEASE CALL US IF IT IS LATE. The FBI and NASA use IT in the US.
please call us if it is late. The FBI and NASA use IT in the US.

/home/sam/notes and help.store/returns
slash home slash sam slash notes and help dot store slash returns

https://support.example.com/articles/returns/international/a
support dot example dot com slash articles slash returns slash international slash A

Run `rm -rf` on src/app.js, not print() in C#.
Run rm dash R F on src slash app dot J S, not print in C sharp.

Opening hours⏎⏎We open at nine.
Opening hours. We open at nine.

Please ask for Dr.⏎Lee at the⏎Main desk
Please ask for Doctor Lee at the Main desk

|Plan|Price|Help|⏎|---|:-:|---|⏎|Basic|$5|✅|⏎| Pro | $10 | ❌ |⏎Done
Plan, Price, Help. Basic, five dollars, yes. Pro, ten dollars, no. Done

Try this:⏎```python⏎print(1)⏎```⏎That is all.
Try this: That is all.

---⏎title: Hi⏎tags:⏎  - a⏎---⏎# Hello⏎Text.
Hello. Text.

---⏎Note: this has no second line, so it is spoken.
Note: this has no second line, so it is spoken.

Your driver is 田中. Иван has π.
Your driver is Tian Zhong. Ivan has pi.

<think>Check the policy.</think>Your refund is on its way.
Your refund is on its way.

A <Reasoning>no</reasoning>b <thinking>c</think> never closes
A b

Write `<think>` first. Is a<b, or <your name>?
Write think first. Is a less than b, or your name?
"""


def pairs(table):
    return [pair.replace("⏎", "\r").split("\n") for pair in table.strip().split("\n\n")]


@pytest.mark.parametrize(("text", "spoken"), pairs(READINGS))
def test_it_is_said_as_the_writer_meant_it(text, spoken):
    assert_said_wherever_it_is_split(text.replace("\r", "\n"), spoken)
    assert_said_wherever_it_is_split(text.replace("\r", "\r\n"), spoken)


def examples_in_the_manual():
    """The rows of docs/text.md whose last two cells are a text in code type and how it is said."""
    page = (ROOT / "docs" / "text.md").read_text("utf-8")
    rows = re.findall(r'\| `([^`]+)` \| "([^|]*)" \|$', page, re.MULTILINE)
    assert len(rows) > 30, "the manual's tables have changed their shape"
    return [
        (text.replace(r"\|", "|").replace("⏎", "\n"), html.unescape(said)) for text, said in rows
    ]


@pytest.mark.parametrize(("text", "spoken"), examples_in_the_manual())
def test_the_manuals_examples_are_right(text, spoken):
    assert_said_wherever_it_is_split(text, spoken)

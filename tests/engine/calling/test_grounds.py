import pytest

from hookbench.engine.calling.grounds import Grounds
from tests.support.calling import make_tool_definition, make_user_message

BREW = make_tool_definition(
    "brew",
    "Brew a hot drink.",
    drink="string",
    size={"enum": ["small", "large"]},
    note_="string",
    extra_hot_="boolean",
    toppings_={"type": "array", "items": {"enum": ["cream", "dark chocolate"]}},
)
TEA = {"drink": "tea", "size": "small"}


@pytest.mark.parametrize(
    ("request_", "given", "revised"),
    [
        ("A large tea", {}, {"size": "large"}),
        ("A tea, extra hot", {}, {"extra_hot": True}),
        ("A tea with cream", {}, {"toppings": ["cream"]}),
        ("A dark tea with cream", {"toppings": ["dark chocolate"]}, {"toppings": ["cream"]}),
        ("A dark tea", {"toppings": ["dark chocolate"]}, {}),
        ("A tea", {"note": "for Kim"}, {}),
        ("A tea", {"note": "tea"}, {}),
        ("Brew a hot tea", {"note": "hot"}, {}),
    ],
)
async def test_a_doubt_is_settled_by_the_model(request_, given, revised):
    async def unsure(name, value, likely):
        return likely

    async def sure(name, value, likely):
        return not likely

    assert (
        await Grounds(BREW, [make_user_message(request_)], unsure).revised(TEA | given)
        == TEA | revised
    )
    assert (
        await Grounds(BREW, [make_user_message(request_)], sure).revised(TEA | given) == TEA | given
    )


@pytest.mark.parametrize(
    ("request_", "given"),
    [
        ("A small tea for Kim", {"note": "for Kim"}),
        ("A tea, small or large", {}),
        ("A tea, not large and not extra hot, without cream", {"extra_hot": False}),
        ("A cream tea", {"drink": "cream tea"}),
    ],
)
async def test_nothing_is_asked_without_a_doubt(request_, given):
    assert (
        await Grounds(BREW, [make_user_message(request_)], None).revised(TEA | given) == TEA | given
    )


@pytest.mark.parametrize(
    ("about", "rate"), [("The tax", 0.075), ("In percent", 7.5), ("A decimal: 5% is 0.05", 0.075)]
)
async def test_a_percentage_is_a_fraction_unless_its_parameter_says_otherwise(about, rate):
    async def agree(name, value, likely):
        return likely

    taxed = make_tool_definition(
        "tax", price="number", rate={"type": "number", "description": about}
    )
    grounds = Grounds(taxed, [make_user_message("Put 7.5% on 5 euros")], agree)
    assert await grounds.revised({"price": 5, "rate": 7.5}) == {"price": 5, "rate": rate}
    grounds = Grounds(taxed, [make_user_message("Put 5% on 5 euros")], agree)
    assert (await grounds.revised({"price": 5, "rate": 5}))["price"] == 5


@pytest.mark.parametrize("given", [{}, {"overwrite": False}])
@pytest.mark.parametrize(
    "phrase",
    ["overwrite=false", "overwrite off", "avoid overwriting", "disable overwrite", "overwrite=0"],
)
async def test_flag_is_not_enabled_by_request_that_turns_it_off(phrase, given):
    async def accept_suggestion(name, value, likely):
        return likely

    tool = make_tool_definition("save", path="string", overwrite_="boolean")
    grounds = Grounds(tool, [make_user_message(f"Save a.txt, {phrase}")], accept_suggestion)
    assert await grounds.revised({"path": "a.txt"} | given) == {"path": "a.txt"} | given

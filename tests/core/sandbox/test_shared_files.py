import json
import random
import tomllib

import pytest

from machine_core.sandbox.test_runners.rust_source import tests_in as items_for_tests
from machine_core.sandbox.test_runners.shared_files import with_tests_of

BODIES = [
    'let s = "}\\"{";',
    'let s = r#"}" #[cfg(test)] mod x {"#;',
    "let c = ['}', '\\'', '\"', '\\u{7d}'];",
    "// }\n",
    "/* } /* { */ } */",
    "fn f<'a>(x: &'a [u8; 2]) -> &'a u8 { &x[0] }",
]
CODE = ["pub fn NAME() { BODY }", "/// A.\n#[cfg(not(test))]\nmod NAME { fn f() { BODY } }", "use NAME::{b, c};"]
TESTS = [
    "/// B.\n#[cfg(test)]\nmod NAME { fn f() { BODY } }",
    '#[cfg(all(feature = "x", test))] pub(crate) mod NAME;',
    "#[test]\n#[should_panic]\nfn NAME() { BODY }",
]


def rust(rng, mark):
    """Give a file, its code and its tests."""

    def items(forms, prefix):
        names = [f"{prefix}{number}" for number in rng.sample(range(4), rng.randrange(4))]
        return [rng.choice(forms).replace("NAME", name).replace("BODY", rng.choice(BODIES) + mark) for name in names]

    code, tests = items(CODE, "code"), items(TESTS, "tests")
    text = "\n".join(rng.sample(code + tests, len(code + tests)))
    return f"//! A crate.\n#![deny(warnings)]\n{text}\n", code, tests


def test_rusts_tests_are_exchanged_and_its_code_is_kept():
    for seed in range(300):
        rng = random.Random(seed)
        (work, code, _), (wanted, _, tests) = rust(rng, "own();"), rust(rng, "wanted();")
        merged = with_tests_of("lib.rs", work, wanted)
        assert sorted(items_for_tests(merged)) == sorted(tests), seed
        assert merged.startswith("//! A crate.\n#![deny(warnings)]\n") and all(item in merged for item in code), seed
        assert with_tests_of("lib.rs", work, work) == work, seed


def test_tests_inside_a_nested_module_stay_inside_it():
    source = "mod a {{ fn {}() {{}} #[cfg(test)] mod tests {{ {} }} }}"
    assert with_tests_of("a.rs", source.format("f", "1"), source.format("g", "2")) == source.format("f", "2")


def test_a_manifest_keeps_all_but_the_keys_that_decide_the_tests():
    own = '[package]\nname = "é\\n"\n[features]\n"a.b" = []\n[x]\ny = [{z = 1.5, on = 2020-01-01, is = true}]\n'
    tests = '[[test]]\nname = "a"\npath = "{}"\n'
    work = own.replace("[package]", "[package]\nautotests = false") + tests.format("empty.rs")
    merged = with_tests_of("a/Cargo.toml", work, tests.format("a.rs"))
    assert tomllib.loads(merged) == tomllib.loads(own + tests.format("a.rs"))
    package = with_tests_of("package.json", '{"type": "module", "jest": {}}', '{"scripts": {"test": "jest"}}')
    assert json.loads(package) == {"type": "module", "scripts": {"test": "jest"}}


@pytest.mark.parametrize("work", ["# Kept.\n[project]\nname = 'a'\n", "[broken", "tool = 1"])
def test_a_manifest_with_nothing_to_put_back_is_not_rewritten(work):
    assert with_tests_of("pyproject.toml", work, "") == work

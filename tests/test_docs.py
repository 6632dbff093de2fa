"""The examples run, and print what the docs say."""

import doctest
import inspect
import re
import runpy
from collections import Counter

import pytest
from support import H100, ROOT, problem_of, run_python

import tilewright as tw
from tilewright.ops.reduce import REDUCE

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
# The public functions and classes, without the errors and warnings.
PUBLIC = {name: getattr(tw, name) for name in tw.__all__}
PUBLIC = {
    name: item for name, item in PUBLIC.items() if callable(item) and not REFERENCE["is_exception"](item)
}
PUBLIC |= {f"torch.{name}": getattr(tw.torch, name) for name in ("enable", "accelerate", "restore", "report")}
PUBLIC |= {f"ndimage.{name}": getattr(tw.ndimage, name) for name in tw.ndimage.__all__}
QUICK_EXAMPLES = ("max_pool", "transpose", "reduce", "explain")


def described(item, title):
    """The names that a section of the docstring describes."""
    section = REFERENCE["sections"](inspect.getdoc(item)).get(title, "")
    entries = REFERENCE["entries"](section)
    return sorted(name.lstrip("*") for names, description in entries if description for name in names)


def test_tables_match_the_records():
    assert run_python("benchmarks/tables.py", "--check") == ""


@pytest.mark.slow
def test_photograph_example():
    assert run_python("examples/photograph.py").count("equal PyTorch's") == 3


@pytest.mark.slow
def test_filters_example(tmp_path):
    assert run_python("examples/filters.py", tmp_path).count("agrees with SciPy") == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["blurred.png", "opened.png"]


@pytest.mark.slow
def test_resnet_example():
    pytest.importorskip("transformers")
    assert "cat" in run_python("examples/resnet.py")


def test_api_reference_matches_the_docstrings():
    assert REFERENCE["page"]() == (ROOT / "docs/api.md").read_text(), "run python scripts/api_reference.py"


@pytest.mark.parametrize("name", [name for name, item in PUBLIC.items() if inspect.isfunction(item)])
def test_docstring_describes_every_argument(name):
    assert described(PUBLIC[name], "Args") == sorted(inspect.signature(PUBLIC[name]).parameters)


def test_docstring_describes_every_attribute():
    assert described(tw.Explanation, "Attributes") == sorted(tw.Explanation.__dataclass_fields__)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK_EXAMPLES else pytest.param(name, marks=pytest.mark.slow) for name in PUBLIC],
)
@pytest.mark.usefixtures("own_store")
def test_docstring_example(name):
    """An example runs alone, with no names but those that it imports."""
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_walkthrough_shows_the_whole_kernel():
    text = (ROOT / "docs/walkthrough.md").read_text()
    paths, blocks = zip(*re.findall(r"<!-- source (\S+) -->\n```py\n(.*?)```", text, re.DOTALL), strict=True)
    (path,) = set(paths)
    source = (ROOT / "src/tilewright" / path).read_text()
    kernel = re.sub(r'""".*"""', "", source[source.index("@triton.jit") :])
    assert "".join(blocks).split() == kernel.split()


def test_walkthrough_follows_the_launch_of_a_plain_call():
    problem = problem_of(tw.reduce, (256, 2048, 7, 7), "fp16", "avg", (2, 3))
    instance = REDUCE.choose(problem, H100)
    (launch,) = instance.lower(problem, H100).launches
    assert (instance.name, launch.programs) == ("reduce_spans_r128_n64_w4", 4096)
    assert launch.arguments["VECTOR"].value == 8


@pytest.mark.slow_except(page=PAGES[:1])
@pytest.mark.sampled(1)
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    text, names = page.read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name in counts for repeat in range(counts[name])}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.newick import parse_newick, read_tree


def tidy(text, tips=None):
    tree = parse_newick(text, "t.nwk")
    tree = tree.pruned_to(tips or tree.tips)
    return tree.newick(tree.lengths[:-1])


@pytest.mark.parametrize(
    "text",
    [
        "((a_1:1,b:2):0.5,c:3);",
        "(c:3,(b:2.0,a_1:1e0)95:.5):0.0",
        "A tree\r\n[&R] ( ( 'a_1' : 1 ,\r\n \"b\"[it's, (so)]:  2 )80/100:0.5 , c:3 ) ;\r\n\r\n",
        "((((a_1:0.25):0.75,b:2):0.5,c:3));",
    ],
)
def test_every_spelling_gives_the_same_tree(text):
    assert tidy(text) == "((a_1:1,b:2)a_1-b:0.5,c:3)a_1-c;"


def test_pruning_adds_lengths_and_keeps_names_unique():
    assert tidy("(((a:1,x:1):2,b:1)ape:1,(y,z),c)c;", "abc") == "((a:3,b:1)ape:1,c)a-c;"


def test_odd_names_survive_writing():
    text = tidy("('it''s (a)',2,1);")
    assert text == "(1,2,'it''s (a)')1-2;"
    assert np.isnan(read_tree(text).lengths).all()


def test_a_deep_tree_needs_no_recursion():
    assert tidy("(" * 3000 + "a" + "".join(f",t{i})" for i in range(3000))).count("(") == 3000


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no Newick tree"),
        ("((a,b),c;", "not one whole"),
        ("(a,b));", "not one whole"),
        ("(a,b);\n(a,b);", "not one whole"),
        ("(a,a);", "2 tips are named 'a'"),
        ("(a,,b);", "no name"),
        ("(a:x,b);", "'x' is not a number"),
        ("(a:1.2.3,b);", "'1.2.3' is not a number"),
    ],
)
def test_bad_trees_name_their_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_newick(text, "t.nwk")

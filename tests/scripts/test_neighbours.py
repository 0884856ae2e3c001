import re

import neighbours


def test_bank_has_other_neighbours_in_each_sentence(capsys):
    neighbours.main()
    found = re.findall(r"(?m)^    \d\.\d\d  (\w+)", capsys.readouterr().out)
    assert len(set(found)) == 2 * neighbours.SHOWN
    assert (found[0], found[neighbours.SHOWN]) == ("shore", "firm")

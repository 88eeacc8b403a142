from tests.clusters.capabilities import PAGE, table


def test_the_manuals_table_is_what_real_sandboxes_do(nothing_left):
    found = table()
    assert f"-->\n{found}\n<!--" in PAGE.read_text(), f"The table should be:\n{found}"

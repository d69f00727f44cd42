"""Import leads with what it understood, and stores only what it has shown."""

from recallboard import Store
from recallboard_dashboard.launch import Jobs
from tests.support.command import wait_until
from tests.support.pages import Page

TABLE = b"id,question,answer,correct,strict\n1,Why?,Because,true,true\n2,How?,So,true,false\n"


def uploaded(store, content):
    page = Page(store, "runs?tab=import")
    page.app.file_uploader[0].set_value(("mine.csv", content, "text/csv"))
    return page.redraw()


def test_a_corrected_column_is_shown_before_it_is_stored(store_folder):
    page = uploaded(store_folder, TABLE)
    assert "Cases 2 2 histories Correct 2" in page.text
    [columns] = page.app.main.expander
    assert not columns.proto.expanded
    assert "Correct 1" in page.set("selectbox", "Correct", "strict").text
    page.submit("Import", **{"Its name": "Typed last"})
    [job] = Jobs(store_folder).recent()
    wait_until(lambda: not job.active)
    assert Store(store_folder).summary("Typed last")["accuracy"] == 0.5

    page = uploaded(store_folder, b"just,some\nwords,here\n")
    assert "rb-good" not in page.html
    assert page.html.index("rb-notice rb-bad") > 0
    assert "/tmp" not in page.text
    assert "Import" not in page.buttons


def test_a_question_about_the_file_is_answered_on_the_page(store_folder):
    rows = (f"{n},Why {n}?,Because,{'apt' if n < 3 else 'off'}\n" for n in range(5))
    page = uploaded(store_folder, ("id,question,answer,verdict\n" + "".join(rows)).encode())
    assert "can be read in several ways" in page.text
    page.app.main.selectbox[0].set_value("apt")
    assert "Correct 3" in page.redraw().text
    assert page.rows("First cases")[0] == ["Why 0? 0", "Because", "Correct"]

"""What the tests of the pages share."""

import html
import re

MARKUP = "\"'></title></textarea></svg><img class=planted src=planted.png><script>1</script>{{ 7 * 7 }}"
ODD_CASE = f"copy[note={MARKUP}]"
HOSTS = ["node1", "node2", "node10", MARKUP]
SUITE = "pages"
NIGHTS, STEP_NIGHT = 12, 6
LAST = f"pages/{NIGHTS - 1}"


def words(markup):
    """What a reader sees, on one line."""
    body = re.sub(r"<style>.*?</style>", "", markup, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def text_of(answer, status_code=200):
    assert answer.status_code == status_code, words(answer.text)
    assert answer.headers["content-type"].startswith("text/html")
    return words(answer.text)


def rows_of(answer):
    return [words(row) for row in re.findall(r"<tr>.*?</tr>", answer.text, flags=re.S)]

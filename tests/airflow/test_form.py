from benchgate_airflow import form


def test_blank_lines_and_stray_spaces_in_the_form_do_not_count():
    typed = {"suite": "core ", "hosts": " ", "include": ["gemm* ", ""], "tags": ["", "a=b c"], "level": None}
    request = form.request(typed, scheduled=False, images={})
    assert (request.suite, request.hosts, request.level) == ("core", None, None)
    assert (request.include, request.tags) == (["gemm*"], {"a": "b c"})

import pytest

from benchgate.errors import InputError
from benchgate_airflow import form


@pytest.mark.parametrize(
    ("fields", "cause"), [({"prepare": "true"}, "no field 'prepare'"), ({"baseline": "v9"}, "v9 is no file")]
)
def test_a_bad_form_is_refused_before_anything_is_planned(fields, cause):
    with pytest.raises(InputError, match=cause):
        form.request(fields, scheduled=False, images={})

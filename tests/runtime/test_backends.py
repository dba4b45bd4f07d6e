import concurrent.futures

import jax
import pytest

from ssljax._runtime import backends, programs


@pytest.mark.parametrize("compile_", [jax.jit, programs.compiled])
def test_a_program_of_one_form_never_serves_the_other_in_any_thread(compile_):
    form = compile_(lambda: backends.is_wide())
    before = form()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for wide in True, False:
            with backends.forcing(wide=wide):
                assert form() == pool.submit(form).result() == wide
    assert form() == before

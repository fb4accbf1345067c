"""The process-wide BLAS thread limit under overlapping fits."""

from threadpoolctl import threadpool_limits

from jaxchoice.backend.devices import _get_threadpool_controller, limit_blas_threads


def get_thread_counts():
    return {
        library["num_threads"]
        for library in _get_threadpool_controller().select(user_api="blas").info()
    }


def test_overlapping_limits_restore_the_thread_count():
    """The first fit to start is also the first to finish, as can happen in two threads."""
    with threadpool_limits(2, user_api="blas"):
        expected = get_thread_counts()
        first_limit = limit_blas_threads()
        first_limit.__enter__()
        with limit_blas_threads():
            first_limit.__exit__(None, None, None)
            assert get_thread_counts() <= {1}
        assert get_thread_counts() == expected

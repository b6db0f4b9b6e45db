import threading

import pytest

from jaxtrack import threads


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(threads, "count_cores", lambda: 4)


@pytest.mark.parametrize(("item_size", "max_lead"), [(1, 4), (threads.MAX_PENDING_SIZE, 0)])
def test_items_are_read_in_the_calling_thread_and_only_a_few_ahead(item_size, max_lead):
    readers = []

    def read_items():
        for index in range(20):
            readers.append(threading.get_ident())
            yield index, 2

    for index, square in enumerate(threads.map_in_threads(pow, read_items(), item_size)):
        assert square == index**2 and len(readers) <= index + 1 + max_lead
    assert readers == [threading.get_ident()] * 20


def test_error_of_an_item_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(threads.map_in_threads(divmod, [(1, 1), (1, 0), (1, 1)]))

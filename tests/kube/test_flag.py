import asyncio

import pytest

from bide.kube.flag import Flag


async def test_all_who_wait_wake_even_if_it_is_cleared_at_once_and_one_has_left():
    flag = Flag()
    left, *others = [asyncio.create_task(flag.wait()) for _ in range(3)]
    await asyncio.sleep(0)
    assert not any(each.done() for each in others)

    left.cancel()
    flag.set()
    flag.clear()

    await asyncio.wait_for(asyncio.gather(*others), 5)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(flag.wait(), 0.01)
    flag.set()
    await asyncio.wait_for(flag.wait(), 5)

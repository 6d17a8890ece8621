"""The body of the table's Flyte tasks, for the rows in which flytekit itself must raise."""

import os
import socket
import urllib.error
import urllib.request

from flytekit import task
from flytekit.exceptions.user import FlyteRecoverableException


@task
def body(item: int) -> None:
    try:
        urllib.request.urlopen(f"{os.environ['BODY_URL']}-{item}/{socket.gethostname()}").close()
    except urllib.error.HTTPError as error:
        print("the user's own bug")
        raise FlyteRecoverableException("the user's own bug") from error

"""What the client takes from the environment, and what it leaves."""

import asyncio

import pytest

from bide.kube import ApiError, Client


async def test_a_netrc_entry_does_not_displace_the_kubeconfigs_token(
    bare_sandbox, tmp_path, monkeypatch
):
    (netrc := tmp_path / "netrc").write_text("default login me password secret\n")
    monkeypatch.setenv("NETRC", str(netrc))
    async with Client.connect(bare_sandbox.kubeconfig) as client:
        assert b"gitVersion" in await client.get("/version")


async def test_calls_go_through_https_proxy_unless_no_proxy_covers_the_server(
    bare_sandbox, monkeypatch
):
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1") as proxy:
        monkeypatch.setenv(
            "https_proxy", f"http://me:x@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        )
        monkeypatch.setenv("no_proxy", "example.com,10.0.0.0/8")
        async with Client.connect(bare_sandbox.kubeconfig) as client:
            with pytest.raises(ApiError, match="502"):
                await client.get("/version")
        for exempt in ("127.0.0.1", "example.com, 127.0.0.0/8"):
            monkeypatch.setenv("no_proxy", exempt)
            async with Client.connect(bare_sandbox.kubeconfig) as client:
                assert b"gitVersion" in await client.get("/version")

    [request] = asked
    assert request.startswith(b"CONNECT 127.0.0.1:")
    assert b"Proxy-Authorization: Basic bWU6eA==" in request

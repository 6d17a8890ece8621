import json

import pytest

import bide
from bide.kube import ApiError, Client, core_path


async def test_a_denial_right_after_an_outage_can_clear(
    api, bare_sandbox, stage, tmp_path, monkeypatch
):
    # A real caller keeps trying while the server starts, and this one waits however long that is.
    monkeypatch.setattr("bide.kube.client._START_UP", 300)
    path = f"/api/v1/namespaces/{stage.name}/serviceaccounts/default/token"
    config = json.loads(bare_sandbox.kubeconfig.read_bytes())
    token = api.request("POST", path, json={"spec": {}}).json()["status"]["token"]
    config["users"][0]["user"]["token"] = token
    (tmp_path / "kubeconfig").write_text(json.dumps(config))

    async def cause(client):
        with pytest.raises(ApiError) as raised:
            await client.create(core_path("pods", stage.name), {"metadata": {"name": "p"}})
        return bide.diagnose(bide.Observation(refusal=raised.value.status)).cause.name

    async with Client.connect(tmp_path / "kubeconfig") as client:
        assert await cause(client) == "access-denied"
        bare_sandbox.stop_api_server()
        try:
            assert [await cause(client) for _ in range(2)] == ["api-unavailable"] * 2
        finally:
            bare_sandbox.start_api_server()
        assert await cause(client) == "api-unavailable"

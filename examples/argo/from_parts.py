"""Place bide's parts by hand: a retry strategy, a fan-out, and a Job that waits for quota.

python examples/argo/from_parts.py | kubectl create -f -
"""

from hera.workflows import DAG, Container, Parameter, Workflow, models

from bide_argo import Policy, QuotaResource, fan_out, retry_strategy

JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  generateName: publish-
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [echo, '{{inputs.parameters.squares}}']
"""

policy = Policy(resubmits=5, quota_wait="6h")

with Workflow(generate_name="parts-", entrypoint="main") as workflow:
    square = Container(
        name="square",
        image="busybox",
        command=["sh", "-c", "printf %s $(($0 * $0)) > /tmp/out", "{{inputs.parameters.number}}"],
        inputs=[Parameter(name="number")],
        outputs=[Parameter(name="square", value_from=models.ValueFrom(path="/tmp/out"))],
        retry_strategy=retry_strategy(policy, retries=1),
    )
    square_all = fan_out(square, name="square-all", item="number", limit=2)
    publish = QuotaResource(
        name="publish",
        action="create",
        manifest=JOB,
        set_owner_reference=True,
        success_condition="status.succeeded > 0",
        failure_condition="status.failed > 0",
        inputs=[Parameter(name="squares")],
        policy=policy,
    )
    with DAG(name="main", parallelism=2):
        squares = square_all(arguments={"items": [1, 2, 3]})
        squares >> publish(arguments=squares.get_parameter("square").with_name("squares"))

if __name__ == "__main__":
    print(workflow.to_yaml())

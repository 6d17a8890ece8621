apiVersion: v2
name: bide
description: Is this task waiting, or has it failed? A plugin pack for Flyte and Argo Workflows.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"

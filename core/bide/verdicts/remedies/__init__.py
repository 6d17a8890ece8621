"""Remedies: how a task's next pod differs from those that it has lost.

`choice.remedy` decides from the task's history, and `manifest.apply` changes the pod. Both are
pure, and serve the Runner and the Mutator alike.
"""

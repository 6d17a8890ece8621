"""Flags that several commands share."""

import argparse
from dataclasses import replace
from pathlib import Path

from bide.limits import read_input
from bide.verdicts.documents import InputError
from bide.verdicts.duration import DurationError, parse_duration
from bide.verdicts.policy import Policy, PolicyError, SitePolicy


def seconds(text: str) -> float:
    """The argparse type of a duration."""
    try:
        return parse_duration(text).total_seconds()
    except DurationError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_cluster_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG")
    parser.add_argument("--context", metavar="NAME", help="the kubeconfig's context to use")


def add_policy_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy", metavar="FILE", type=Path, help="a policy in TOML, of 16,000 characters at most"
    )
    parser.add_argument(
        "--set",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="one option of the policy, such as pull_grace=1h; wins over the file",
    )


def site_policy_from(args: argparse.Namespace) -> SitePolicy:
    """The policy that `--policy` and `--set` give, with the file's caps."""
    site = SitePolicy()
    if args.policy:
        try:
            site = SitePolicy.from_toml(read_input(args.policy).decode("utf-8-sig"))
        except RecursionError:  # a dotted key nests a table for each dot
            raise PolicyError(f"{args.policy}: the policy is nested too deeply") from None
        except UnicodeDecodeError:
            raise PolicyError(f"{args.policy}: TOML must be saved as UTF-8") from None
        except (InputError, PolicyError) as error:
            raise PolicyError(f"{args.policy}: {error}") from None
    options: dict[str, str | int] = {}
    for setting in args.set:
        name, equals, value = (part.strip() for part in setting.partition("="))
        if not equals:
            raise PolicyError(f"--set {setting}: write NAME=VALUE, such as pull_grace=1h")
        options[name] = int(value) if value.isdecimal() else value
    return replace(site, defaults=Policy.from_mapping(options).over(site.defaults))


def policy_from(args: argparse.Namespace) -> Policy:
    """The policy that `--policy` and `--set` give."""
    return site_policy_from(args).defaults

"""Answers GraphQL as GitHub's own schema describes it, with made-up values.

Every object knows its repository, and each text in it names that repository. Some fields lead from team/app to
team/lib, as a cross-reference or a fork does.
"""

import json
from dataclasses import dataclass, field
from typing import Any

import graphql as gql

Json = dict[str, Any]

RENAMED = {"team/old": "team/app"}
PARENTS = {"tester/fork": "team/app"}
INTO_LIB = {"forks", "source", "subIssues", "closingIssuesReferences", "repositories"}
ABSENT = {"parent", "templateRepository", "mergeQueue", "autoMergeRequest", "endCursor"}
TEXTS = {"login": "tester", "baseRefName": "main", "oid": "a" * 40, "color": "ffffff", "tagName": "v1"}
SCALARS = {"Int": 1, "Float": 1.0, "Boolean": False, "DateTime": "2026-01-01T00:00:00Z", "Date": "2026-01-01"}
USUAL_TYPES = ["PullRequest", "User", "CheckRun", "Blob", "CrossReferencedEvent"]
USUAL_VALUES = ["OPEN", "WRITE", "MERGEABLE", "CLEAN", "SUCCESS", "COMPLETED"]


@dataclass
class Thing:
    type: str
    repository: str
    known: Json = field(default_factory=dict)


def exists(repository: str) -> bool:
    return not repository.endswith("/missing")


def is_private(repository: str) -> bool:
    return not repository.startswith("world/")


def by_id(id: str) -> Thing:
    """An id is TYPE:OWNER/NAME:NUMBER."""
    of_type, repository, number = id.split(":")
    return Thing(of_type, repository, {"number": int(number)})


def from_root(name: str, arguments: Json) -> Any:
    if name == "repository":
        named = f"{arguments['owner']}/{arguments['name']}"
        return Thing("Repository", RENAMED.get(named, named)) if exists(named) else None
    return by_id(arguments["id"]) if name == "node" else [by_id(id) for id in arguments["ids"]]


def described(thing: Thing) -> Json:
    """The fields that have to make sense. Pull request 1 is somebody else's, and the others are the box's."""
    (owner, name), number = thing.repository.split("/"), thing.known.get("number", 2)
    parent = PARENTS.get(thing.repository) if thing.type == "Repository" else None
    common = {
        "id": f"{thing.type}:{thing.repository}:{number}",
        "number": number,
        "nameWithOwner": thing.repository,
        "isPrivate": is_private(thing.repository),
        "headRefName": "somebody-else" if number == 1 else "boxlink/b",
        "url": f"https://github.com/{thing.repository}/pull/{number}",
        "owner": Thing("User", thing.repository, {"login": owner}),
        "headRepositoryOwner": Thing("User", thing.repository, {"login": owner}),
        "name": {"Repository": name, "Ref": "main"}.get(thing.type, "bug"),
        "hasIssuesEnabled": True,
        "viewerDidAuthor": number != 1,
    }
    return {**common, **({"parent": Thing("Repository", parent)} if parent else {}), **thing.known}


def made_up(of_type: Any, name: str, place: Thing, schema: gql.GraphQLSchema) -> Any:
    of_type = gql.get_nullable_type(of_type)
    if gql.is_list_type(of_type):
        return [made_up(of_type.of_type, name, place, schema)]
    if gql.is_enum_type(of_type):
        return next((value for value in USUAL_VALUES if value in of_type.values), next(iter(of_type.values)))
    if gql.is_leaf_type(of_type):
        return SCALARS.get(of_type.name, TEXTS.get(name, f"{name} in {place.repository}"))
    names = [each.name for each in schema.get_possible_types(of_type)] if gql.is_abstract_type(of_type) else []
    usual = ["Issue"] if place.known.get("number") == 3 else []
    chosen = next((each for each in usual + USUAL_TYPES if each in names), (names or [of_type.name])[0])
    return Thing(chosen, place.repository, place.known)


def resolve(thing: Thing, info: gql.GraphQLResolveInfo, **arguments: Any) -> Any:
    name = info.field_name
    if thing.type == "Query" and name in ("repository", "node", "nodes"):
        return from_root(name, arguments)
    if name in (known := described(thing)):
        return known[name]
    if name in ABSENT:
        return None
    if name == "pullRequests" and arguments.get("headRefName") and not info.context:
        return Thing("PullRequestConnection", thing.repository, {"nodes": []})
    if name == "createPullRequest":
        info.context.append(arguments["input"])
    repository = "team/lib" if name in INTO_LIB else thing.repository
    place = Thing("", repository, {"number": arguments["number"]} if "number" in arguments else {})
    return made_up(info.return_type, name, place, info.schema)


class Server:
    def __init__(self, schema_file: str) -> None:
        with open(schema_file) as file:
            found = json.load(file)
        self.schema = gql.build_client_schema(found.get("data", found), assume_valid=True)
        self.opened: list[Json] = []

    def answer(self, asked: Json) -> Json:
        document = gql.parse(asked["query"])
        # GitHub lets fields of different types share a name, and gh relies on that.
        rules = [rule for rule in gql.specified_rules if rule is not gql.OverlappingFieldsCanBeMergedRule]
        if errors := gql.validate(self.schema, document, rules):
            return {"errors": [error.formatted for error in errors]}
        result = gql.execute_sync(
            self.schema,
            document,
            root_value=Thing("Query", "team/app"),
            context_value=self.opened,
            variable_values=asked.get("variables"),
            field_resolver=resolve,
            type_resolver=lambda thing, *_: thing.type,
        )
        return dict(result.formatted)

"""The model's answers to the RPCs that list limits, tenants, usage and denials."""

from collections import Counter, defaultdict

from tests.promises.model.answers import OneOf, greatest
from tests.promises.model.budgets import MEASURES, Budget, Budgets, label, used


class Listings(Budgets):
    def limits_status(self, user=None, broker_id=None, token_id=None, reached_percent=0):
        today = [event for event in self.events if self.is_now("day", event["at"])]
        keys = {(t["tenant"], scope) for t in self.live_tokens().values() for scope in t["scopes"]}
        keys |= {(t, b.scope) for t in self.tenants() for b in self.limits_of(t) if b.is_of_tool}
        alerted = {
            tenant
            for tenant, *_, ends, percent in self.alerts
            if ends > self.now and percent >= reached_percent
        }
        rows, token = [], self.tokens.get(token_id, {})
        for tenant, capability in sorted(keys | {(e["tenant"], e["capability"]) for e in today}):
            if (reached_percent and tenant not in alerted) or token.get("tenant", tenant) != tenant:
                continue
            call = {"tenant": tenant, "capability": capability, "user": user, "broker": broker_id}
            call["first_token"] = token.get("first")
            mine = [e for e in today if (e["tenant"], e["capability"]) == (tenant, capability)]
            budgets = self.applying(call)
            daily = {m: Budget("tenant", capability, f"{m}_day") for m in MEASURES}
            left = {m: self.status(b, call)["remaining"] for m, b in daily.items() if b in budgets}
            spent = {m: float(sum(event[m] for event in mine)) for m in MEASURES}
            rows.append((tenant, capability, spent, left, [self.shown(b, call) for b in budgets]))
        return {"limits": rows}

    def list_tenants(self, search):
        return {"names": sorted(name for name in self.tenants() if search.lower() in name.lower())}

    def shown(self, budget, call):
        """Unless a user, broker or token is asked for, the fullest is shown."""
        if call[budget.whose] is not None:
            return self.status(budget, call)
        names = {"", *(event[budget.whose] for event in self.events)}
        if budget.subject == "token":
            names &= {"", *(token["first"] for token in self.live_tokens().values())}
        return OneOf(greatest([self.status(budget, call | {budget.whose: n}) for n in names], used))

    def list_denials(self, **_times):
        """The histories always ask for all time. A group has its count, and its latest ten."""
        return {"groups": {key: (count, min(count, 10)) for key, count in (+self.denials).items()}}

    def list_usage_events(self, **_page):
        """The histories always ask for a page that holds every event."""
        return {
            "events": {
                index: {measure: float(event[measure]) for measure in MEASURES}
                | {name: event[name] for name in ("tenant", "capability", "reported", "tool")}
                | {name: event[name] for name in ("units_by_kind", "estimated")}
                for index, event in enumerate(self.events)
            }
        }

    def usage_summary(self, group_by, **_days):
        """The histories always ask for every day."""
        groups = defaultdict(Counter)
        for event in self.events:
            fields = event | {window: label(window, event["at"]) for window in ("day", "month")}
            groups[frozenset((name, fields[name]) for name in group_by)].update(
                {measure: event[measure] for measure in MEASURES},
                unreported=int(not event["reported"]),
                upstream_errors=int(event["failed"]),
                estimated=int(event["estimated"]),
                **event["units_by_kind"] if "model" in group_by else {},
            )
        return {
            "rows": {
                group: {name: float(amount) for name, amount in sums.items() if amount}
                for group, sums in groups.items()
                if any(sums.values())
            }
        }

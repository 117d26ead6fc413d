"""The eight interception points, with the labels and the budget of one turn."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from agent_hooks import AgentContext

from hookbench.engine.errors import BlockedError, UsageError
from hookbench.engine.hooks import context as wire
from hookbench.engine.hooks import sdk
from hookbench.engine.hooks.approvals.resolver import PolicyApprovalResolver
from hookbench.engine.hooks.call_environment import build_call_environment
from hookbench.engine.hooks.emission import Emission, ReplyCall
from hookbench.engine.hooks.policy.budgets import UsageMeter
from hookbench.engine.hooks.session import HookSession
from hookbench.engine.hooks.steps import Step, StepLocation, build_blocked_error
from hookbench.engine.messages import Message, Reply, ToolCall
from hookbench.engine.tools.base import Tool, ToolResult
from hookbench.engine.tools.environment import CallEnvironment
from hookbench.engine.utils.json_values import Json, JsonObject, to_json_safe


class TurnHooks:
    """Each `check_` method returns the value to continue with, or raises `BlockedError`.

    The step has reached the sink by then, so no action runs that the trace does not record.
    """

    def __init__(self, session: HookSession, labels: Iterable[str] = ()) -> None:
        self.session = session
        self.labels = tuple(dict.fromkeys(labels))
        self.meter = UsageMeter()
        self.is_stopped = False
        self.interceptor_failures: list[str] = []
        self._resolver = PolicyApprovalResolver(
            session.policy, session.authority, self.meter, session.sink
        )

    def raise_if_stopped(self) -> None:
        """No action starts after Stop, even if a tool has suppressed the cancellation."""
        if self.is_stopped:
            raise asyncio.CancelledError

    def disable_approver(self) -> None:
        """Deny what needs approval, so that the closing steps of a cancelled turn never wait."""
        session = self.session
        authority = replace(session.authority, approver=None)
        self._resolver = PolicyApprovalResolver(session.policy, authority, self.meter, session.sink)

    async def check_startup(self, tool_names: list[str]) -> None:
        context = self.session.context_builder.agent_startup(tools_registered=tool_names)
        await self._emit_step(Step(context, lambda _: None))

    async def check_input[T](self, content: Json, parse_content: Callable[[Json], T]) -> T:
        step = Step(
            self.session.context_builder.input(content=wire.to_context_value(content)),
            lambda target: (target["content"], parse_content(target["content"])),
            get_content_fields=lambda parsed: {"content": parsed[0]},
        )
        _, value = await self._emit_step(step)
        return value

    async def check_request(
        self,
        location: StepLocation,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        settings: JsonObject,
    ) -> Sequence[Message]:
        self.raise_if_stopped()
        serialized = wire.serialize_messages(messages)
        context = self.session.context_builder.pre_model_call(
            model_id=location.subject,
            messages=serialized,
            # Definitions are much of a short request's cost, and no built-in binding reads them.
            tools=None if self.session.policy.is_builtin else [{**t.definition} for t in tools],
            request_id=location.action,
            params=to_json_safe(settings),
        )

        def parse_request(target: Json) -> Sequence[Message]:
            return messages if target is serialized else wire.parse_messages(target, messages)

        step = Step(
            context,
            parse_request,
            location,
            {"settings": settings},
            get_content_fields=lambda request: {"request": request},
        )
        permitted = await self._emit_step(step)
        self.meter.model_call_count += 1
        return permitted

    async def check_reply(
        self, location: StepLocation, reply: Reply, metadata: JsonObject | None = None
    ) -> Reply:
        """Check a complete reply or a streamed prefix. Return `reply` itself if it is unchanged."""
        context = self._build_reply_context(location, reply)

        def parse_reply(target: Json) -> Reply:
            if target is context["target"]:
                return reply
            text, reasoning = wire.split_reasoning(target["content"])
            calls = [wire.parse_requested_call(call) for call in target["tool_calls"]]
            return replace(reply, text=text, reasoning=reasoning, calls=calls, provider_state={})

        step = Step(
            context,
            parse_reply,
            location,
            {"finish": reply.finish_reason, **context.get("usage", {}), **(metadata or {})},
            get_content_fields=lambda permitted: {"calls": permitted.calls},
        )
        return await self._emit_step(step)

    async def deny_incomplete_reply(self, location: StepLocation, reply: Reply) -> None:
        """Record a deny for the text that a broken stream left unchecked."""
        incomplete = replace(reply, finish_reason="stream_incomplete")
        step = Step(self._build_reply_context(location, incomplete), lambda _: None, location)
        record = sdk.build_incomplete_stream_record(self.session.emitter, step.context)
        await self.session.sink(step.build_event(record, {}))

    async def check_tool_call(
        self,
        location: StepLocation,
        tool: Tool,
        call: ToolCall,
        reply_calls: Sequence[ReplyCall] = (),
    ) -> tuple[JsonObject, CallEnvironment]:
        """Return the permitted arguments, and the environment to run the tool in."""
        self.raise_if_stopped()
        self.meter.tool_call_count += 1
        builder = self.session.context_builder
        context = builder.pre_tool_call(call_id=call.id, name=tool.name, args=call.args)
        step = Step(context, dict, location, {}, tool, _get_content_field)
        emission = self._create_emission(step)
        emission.environment = build_call_environment(self.session, self.labels, tool, call.id)
        emission.reply_calls = reply_calls
        try:
            args = await self._emit_step(step, emission)
        except BaseException:
            if trial := emission.authorization.trial:
                trial.discard()
            raise
        return args, build_call_environment(
            self.session, self.labels, tool, call.id, emission.authorization
        )

    async def check_tool_result(
        self, location: StepLocation, tool: Tool, call: ToolCall, result: ToolResult, seconds: float
    ) -> Json:
        """Return the permitted value. The result's own labels join the turn's if it is allowed."""
        outcome: JsonObject = {"is_error": result.is_error, "duration_ms": round(seconds * 1000, 3)}
        context = self.session.context_builder.post_tool_call(
            call_id=call.id, name=tool.name, args=call.args, value=result.value, **outcome
        )
        if result.labels:
            outcome["labels"] = list(result.labels)
        if result.metadata:
            outcome["result_metadata"] = dict(result.metadata)
        step = Step(context, lambda target: target, location, outcome, tool, _get_content_field)
        value = await self._emit_step(step)
        self._add_labels(result.labels)
        return value

    async def check_output(self, location: StepLocation, reply: Reply) -> Reply:
        content = wire.join_reasoning(reply.text, reply.reasoning)
        context = self.session.context_builder.output(content=content)

        def parse_output(target: Json) -> Reply:
            if target is context["target"]:
                return reply
            text, reasoning = wire.split_reasoning(target["content"])
            return replace(reply, text=text, reasoning=reasoning, provider_state={})

        return await self._emit_step(Step(context, parse_output, location))

    async def record_shutdown(self, reason: str) -> None:
        context = self.session.context_builder.agent_shutdown(reason=reason)
        with suppress(BlockedError):  # A deny is recorded, but there is no action to prevent.
            await self._emit_step(Step(context, lambda _: None, metadata={"reason": reason}))

    def _create_emission[T](self, step: Step[T]) -> Emission:
        return Emission(
            step.location.subject,
            step.location.action,
            step.tool,
            step.parse_target,
            self._resolver.resolve,
            self.session.authority.breakpoints,
        )

    async def _emit_step[T](self, step: Step[T], emission: Emission | None = None) -> T:
        """Obtain the verdict on `step`, send it to the sink, and return the permitted value."""
        session = self.session
        context = self._build_host_context(step)
        emission = emission or self._create_emission(step)
        try:
            record = await session.verdict_source.decide_step(context, emission)
        except asyncio.CancelledError:
            for stopped_record in emission.records[-1:]:
                await session.sink(step.build_event(stopped_record, {"stopped": True}))
            raise
        self.interceptor_failures += emission.failures
        event = step.build_verdict_event(record, emission)
        try:
            if context.exceeded_limit or not record.proceeds:
                raise emission.usage_error or build_blocked_error(record, emission)
            value = step.parse_target(context["target"])
        except BlockedError, UsageError:
            await session.sink(event)
            raise
        await session.sink(step.add_content(event, context["target"], value))
        self._add_labels(record.verdict.result_labels)
        return value

    def _add_labels(self, labels: Iterable[str]) -> None:
        self.labels = tuple(dict.fromkeys((*self.labels, *labels)))

    def _build_reply_context(self, location: StepLocation, reply: Reply) -> AgentContext:
        return self.session.context_builder.post_model_call(
            model_id=location.subject,
            content=wire.join_reasoning(reply.text, reply.reasoning),
            tool_calls=[wire.serialize_requested_call(call) for call in reply.calls],
            finish_reason=reply.finish_reason,
            usage=asdict(reply.usage) if reply.usage else None,
            request_id=location.action,
        )

    def _build_host_context[T](self, step: Step[T]) -> wire.Context:
        """Return the step's context with the budget usage and Hookbench's extension fields."""
        metadata: JsonObject = {
            "source_labels": list(self.labels),
            "model_calls": self.meter.model_call_count,
            "repeats": self.meter.repeat_count,
            "workspace": str(self.session.workspace or ""),
        }
        if step.tool:
            metadata |= wire.build_tool_metadata(step.tool)
        is_request = step.context["interception_point"] == "pre_model_call"
        is_shared = is_request and self.session.policy.is_builtin
        return (wire.SharedContext if is_shared else wire.Context)(
            step.context,
            budgets=self.meter.get_budget_usage(),
            extensions={wire.NAMESPACE: metadata},
        )


def _get_content_field(value: Json) -> JsonObject:
    return {"content": value}

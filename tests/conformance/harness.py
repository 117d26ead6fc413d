"""The test kit's harness: the production `Agent` and journal, with model and tools scripted."""

from agent_hooks import HostRegistry
from agent_hooks.ctk.harness import Capability, RunOutcome, RunRecord
from agent_hooks.ctk.scripted import redact_paths

from hookbench.engine.agent.agent import Agent
from hookbench.engine.errors import ModelError, PolicyError, ToolError
from hookbench.engine.hooks.policy import STREAMING_SURFACE, Policy, surface_for
from hookbench.engine.messages import ToolCall
from hookbench.engine.models.base import Delta
from hookbench.engine.tools.base import Tool
from tests.support.scripted import EventRecorder, ScriptedModel


class Harness:
    name = "hookbench"
    capabilities = frozenset(map(Capability, STREAMING_SURFACE.capabilities))
    tool_seam_host_error = STREAMING_SURFACE.tool_seam_host_error

    def __init__(self, vector, journal):
        """The kit's `Scenario` drops a reply's chunks, so they come from the vector itself."""
        self._responses = [step["respond"] for step in vector["scenario"].get("model_script", ())]
        self._declaration = vector.get("host_declaration")
        self._journal = journal
        self._invocations = []
        self.conversation = journal.create_conversation({})
        self.recorder = EventRecorder()

    def host_surface(self):
        return surface_for(self._declaration)

    def setup(self, scenario, interceptors, resolver, mode, composition, identity, redacted=()):
        """Write the vector's fields as a declaration, the only way that Hookbench takes them."""
        registry = HostRegistry.for_conformance(STREAMING_SURFACE)
        registry.kind("ctk.instance", lambda config, _: interceptors[config["index"]])
        registry.identity_provider("ctk-fault", _raise_identity_error)
        registry.approval_redactor("ctk-redact", lambda context: redact_paths(context, redacted))
        if resolver:
            registry.approval_resolver("ctk-scripted", resolver)
        document = {
            "declaration": "agent-hooks-declaration/1.0",
            "configuration": {
                "mode": mode.value,
                "composition": composition.to_wire(),
                "identity_provider": identity,
                "approval": {
                    "resolver": "ctk-scripted" if resolver else None,
                    "redactor": "ctk-redact" if redacted else None,
                },
            },
            "bindings": [
                {"id": f"interceptor-{index}", "kind": "ctk.instance", "config": {"index": index}}
                for index in range(len(interceptors))
            ],
        }
        self.setup_declared(scenario, document, registry)

    def setup_declared(self, scenario, document, registry):
        self._scenario = scenario
        streams = any("stream" in response for response in self._responses)
        live = ["ctk.instance"] if streams else []
        try:
            self._policy = Policy(document, registry=registry, prefix_safe_kinds=live)
        except PolicyError as error:
            raise error.__cause__ from None  # The kit wants the SDK's own refusal.

    async def run(self):
        model = ScriptedModel(*map(_make_reply, self._responses))
        tools = [self._make_tool(spec) for spec in self._scenario.tools.values()]
        async with Agent(
            model,
            tools,
            policy=self._policy,
            sink=self._record_event,
            segmenter=self._segment_by_chunk,
        ) as agent:
            result = await agent.run(self._scenario.input["content"])
        records = self.recorder.records
        # People see a broken stream as an error. The kit goes by the deny that it leaves.
        reasons = [record["verdict"].get("reason") for record in records]
        outcome = "blocked" if "host_error:streaming_unsupported" in reasons else result.outcome
        return RunRecord(
            RunOutcome(outcome),
            result.text if outcome == "completed" else None,
            self._invocations,
            identities=[(r["input_identity"], r["enforced_identity"]) for r in records],
            records=records,
        )

    def teardown(self):
        pass

    async def _record_event(self, event):
        self._journal.record_event(self.conversation, event)
        await self.recorder(event)

    async def _segment_by_chunk(self, deltas):
        """A segment for each chunk but the last, which goes with the final verdict."""
        previous = None
        async for delta in deltas:
            if previous:
                yield previous
            previous = delta

    def _make_tool(self, spec):
        async def run_tool(args, scope):
            self._invocations.append({"name": spec.name, "args": args})
            value, failed = spec.invoke(args)
            if failed:
                raise ToolError(value)
            return value

        return Tool(spec.name, "", spec.schema, "external", run_tool)


def _make_reply(response):
    chunks = response.get("stream") or filter(None, [response["content"]])
    calls = [ToolCall(call["id"], call["name"], call["args"]) for call in response["tool_calls"]]
    broken = [ModelError("The stream broke.")] if response.get("stream_truncated") else []
    return [*map(Delta, chunks), *calls, *broken]


def _raise_identity_error(context):
    raise RuntimeError("scripted fault")

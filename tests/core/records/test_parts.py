from machine_core import AssistantMessage, Run, UserMessage
from machine_core.plugins import Image, Opaque, Reasoning, Text


def test_parts_are_stored_whole_and_give_the_text():
    signed = Opaque(format="acme", data={"signature": "x"})
    asked = UserMessage(content=[Text(text="What is this?"), Image(url="data:image/png;base64,AAAA")])
    reply = AssistantMessage(content=[Reasoning(text="Hm."), signed, Text(text="A dot.")])
    stored = Run.model_validate_json(Run(input="x", trajectory=[asked, reply]).model_dump_json()).trajectory
    assert [message.parts for message in stored] == [asked.parts, reply.parts]
    assert (stored[0].text, stored[1].text, stored[1].reasoning) == ("What is this?", "A dot.", "Hm.")
    assert signed in stored[1].parts


def test_a_message_stored_as_plain_text_has_parts_too():
    reply = AssistantMessage.model_validate({"role": "assistant", "text": "A dot.", "reasoning": "Hm."})
    assert reply.parts == [Reasoning(text="Hm."), Text(text="A dot.")]

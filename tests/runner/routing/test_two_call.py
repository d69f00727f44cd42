from tests.support.fake_openai import completion, error


def is_first(request):
    return request.prompt.endswith("Facts:")


def one_case(routed, server, **options):
    summary = routed(reader="two-call", reader_options=options, sample=1, top_k=3)
    first, second = server.calls
    excerpts = [line for line in first.prompt.splitlines() if line.startswith("[20")]
    assert len(excerpts) == 3
    return summary, first, second, excerpts


def test_the_second_call_gets_the_facts_and_the_date_but_no_excerpts(routed, server):
    server.respond = lambda request: "- a drawn fact" if is_first(request) else None
    summary, first, second, excerpts = one_case(routed, server)
    assert "- a drawn fact" in second.prompt
    assert "Today is" in first.prompt and "Today is" in second.prompt
    assert not any(line in second.prompt for line in excerpts)
    stages = {stage["stage"]: stage for stage in summary["stages"]}
    assert summary["usd"] == stages["extract"]["usd"] + stages["read"]["usd"] > 0


def test_the_second_call_can_see_the_excerpts_too(routed, server):
    _, first, second, excerpts = one_case(
        routed, server, keep_excerpts=True, date_in_first_call=False
    )
    assert all(line in second.prompt for line in excerpts)
    assert "Today is" not in first.prompt and "Today is" in second.prompt


def test_a_cut_list_of_facts_is_flagged(routed, server):
    server.respond = lambda request: (
        completion(request, "- half a", finish_reason="length") if is_first(request) else None
    )
    summary, *_ = one_case(routed, server)
    assert summary["tags"]["facts_length"] == {"hit the token limit": 1}


def test_a_failed_first_call_fails_the_case(routed, server):
    server.respond = lambda request: error(400, "too long") if is_first(request) else None
    assert routed(reader="two-call", sample=1)["errors"] == 1
    assert len(server.calls) == 1

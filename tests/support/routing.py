"""A fake classifier, and tables for the synthetic benchmark."""


def is_classifying(request):
    return "Decide which kind of question it is" in request.prompt


def when_is_temporal(request):
    if is_classifying(request):
        return "Temporal." if "Question: When" in request.prompt else "single-hop"
    return None


def table(temporal, other, **fields):
    categories = {"single-hop": {"route": other}, "temporal": {"route": temporal}}
    return {"categories": categories, **fields}

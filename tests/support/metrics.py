from prometheus_client.parser import text_string_to_metric_families


def scrape(server):
    """Each sample's value, by its name and the values of its labels."""
    reply = server.request("GET", "/metrics")
    assert reply.status == 200, reply.body
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reply.body.decode())
        for sample in family.samples
    }

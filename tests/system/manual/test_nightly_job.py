from support.model import call
from support.workflows import Repository

REPORT = "There was one commit, which rounds the cart total. It changes prices but adds no test."


def test_a_schedule_reports_on_the_commits_and_becomes_a_service(reader):
    shop = Repository(reader.home / "shop", {"cart.py": "total = round(price)\n"})
    shop.git("commit", "--amend", "-qm", "Round the cart total")
    log = call("Bash", command='git log --since="24 hours ago" --oneline')
    reader.replies["Sum up the commits"] = f"{log}[[say {REPORT}]]"
    reader.follow()

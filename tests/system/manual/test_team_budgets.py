def test_a_member_works_until_their_budget_is_spent(reader):
    reader.replies["Suggest a name"] = "[[say How about Fresh Start?]]"
    reader.failing.add('roost run "Suggest another')
    reader.follow(until="2. Add the team")
    reader.replace["https://roost.example.com"] = reader.url
    del reader.env["ANTHROPIC_API_KEY"]  # Only the server has it.
    reader.follow()

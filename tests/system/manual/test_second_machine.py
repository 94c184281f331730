from support.model import call


def test_a_laptop_joins_works_and_leaves(reader):
    ask = call("send_task", alias="librarian", task="When does the sale start?")
    reader.replies |= {
        "When does": call("Read", file_path="sale.txt") + "[[say It starts on 3 April.]]",
        "banner": f"{ask}[[say Spring into savings from 3 April!]]",
    }
    reader.follow(until="2. Make a token for the laptop")
    reader.replace["https://roost.example.com"] = reader.url
    reader.follow(until="5. Take the laptop away")
    reader.interrupt()
    reader.follow()

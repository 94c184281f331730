"""A repository with a cart to mend, work on it of every kind, and a workflow that mends it."""

from support.model import call
from support.repositories import Repository

CODER = {"id": "coder", "cwd": "shop", "workspace": "clone", "allowedTools": ["Bash", "Read"]}
CART = '''"""Adds up a cart."""

from decimal import Decimal

TAX = Decimal("0.2")


def total(items, discount=0):
    # Prices are in cents.
    amount = sum(item.price for item in items)
    return amount - discount


''' + "".join(f"def rule_{n}(cart):\n    return cart.count > {n}\n\n\n" for n in range(20))
CART += "def is_empty(cart):\n    return cart.count == 1\n\n\n"
CART += "".join(f"LIMIT_{n} = {n}\n" for n in range(8))
MEND = "sed -i 's/item.price for/item.price * item.quantity for/; s/== 1/== 0/' src/cart.py"
MENDED = "item.price * item.quantity"
# A failed check's output goes to the agent, so its last line is what makes the scripted model mend.
CHECK = f"""grep -q quantity src/cart.py && echo '31 passed' && exit
seq -f 'test_%g ok' 30
printf '\\033[31mFAILED\\033[0m test_total: 3 is not 6\\n'
cat <<'END'
{call("Bash", command=MEND)}
END
exit 1
"""
FILES = {
    "src/cart.py": CART,
    "src/old name.js": "".join(f"export const item{n} = {n};\n" for n in range(12)),
    "scripts/test": CHECK,
    "NOTES.txt": "one\ntwo\n",
    "dos.txt": "first\r\nsecond\r\n",
    "link": "a file\n",
    "unused.py": "import os\n",
}
EVERY_KIND = rf"""
{MEND}
mv 'src/old name.js' 'src/naïve "name".js'
sed -i 's/item3 = 3/item3 = 33/' src/*.js
chmod +x scripts/test
printf 'one\ntwo' > NOTES.txt
printf 'first\r\nlast\r\n' > dos.txt
printf '\0\1\2' > logo.png
printf 'role = "user\342\200\256" # <img src=x>\ndiff --git a/x b/x\n' > src/roles.py
{{ head -c 5000 /dev/zero | tr '\0' x; echo END; }} > src/bundle.js
rm unused.py link; ln -s NOTES.txt link; touch empty
"""


def make_shop(parent):
    shop = Repository(parent / "shop")
    for name, text in FILES.items():
        (shop.folder / name).parent.mkdir(exist_ok=True)
        (shop.folder / name).write_bytes(text.encode())
    shop("git add .; git commit -m 'Open the shop'")
    return shop


def bash(command):
    return call("Bash", command=command)


def start_workflow(serve):
    """Serves `fix`, whose coder asks before it touches a file, and fails the check once."""
    verdict = call("give_verdict", approved=True, reason="It counts each item now.")
    build = {"agent": "coder", "message": bash("touch begun"), "until": "sh scripts/test"}
    steps = [
        {"id": "build", **build},
        {"id": "review", "review": "reviewer", "message": verdict, "back": "build"},
        {"id": "sign-off", "approve": "Merge this?", "back": "build"},
        {"id": "land", "land": "merge"},
    ]
    fix = {"id": "fix", "runtime": "workflow", "cwd": "shop", "steps": steps}
    coder = {"id": "coder", "allowedTools": ["Bash(sed:*)"]}
    return serve(fix | {"provider": None, "model": None}, coder, {"id": "reviewer"})

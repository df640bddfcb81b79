"""Does what a Tryton client does, through proteus.

tryton.py add-countries
tryton.py add|edit EMAIL [FIELD=VALUE...]
tryton.py show|delete EMAIL
tryton.py edit-during EMAIL FIELD=VALUE COMMAND...
"""

import subprocess
import sys
from typing import Any

from proteus import Model, config
from trytond.exceptions import ConcurrencyException

# proteus makes its classes at run time.
Record = Any

ADDRESS_FIELDS = {"street": "street", "city": "city", "postcode": "postal_code"}
COUNTRIES = {"GB": "United Kingdom", "NO": "Norway", "SE": "Sweden"}


def find(email: str) -> Record:
    parties = Model.get("party.party").find([("contact_mechanisms.value", "=", email)])
    if len(parties) != 1:
        sys.exit(f"Tryton: {len(parties)} parties have the address {email}")
    return parties[0]


def contact(party: Record, kind: str) -> Record:
    known = [each for each in party.contact_mechanisms if each.type == kind]
    return known[0] if known else party.contact_mechanisms.new(type=kind)


def address(party: Record) -> Record:
    return party.addresses[0] if party.addresses else party.addresses.new()


def fill_in(party: Record, settings: list[str]) -> Record:
    for setting in settings:
        field, value = setting.split("=", 1)
        if field == "name":
            party.name = value
        elif field in ("email", "phone"):
            contact(party, field).value = value
        elif field == "country":
            [country] = Model.get("country.country").find([("code", "=", value)])
            address(party).country = country
        else:
            setattr(address(party), ADDRESS_FIELDS[field], value)
    return party


def describe(party: Record) -> str:
    place = address(party)
    values = [party.name, party.email, party.phone]
    values += [getattr(place, field) for field in ADDRESS_FIELDS.values()]
    values.append(place.country and place.country.code)
    return "|".join(value or "" for value in values)


def save_after(party: Record, command: list[str]) -> str:
    """Leaves a filled-in form open while the command runs."""
    subprocess.run(command, check=True)
    try:
        party.save()
    except ConcurrencyException as error:
        return str(error.message)
    return "saved"


def main() -> None:
    config.set_trytond()  # It reads TRYTOND_DATABASE__URI and DB_NAME.
    match sys.argv[1:]:
        case ["add-countries"]:
            for code, name in COUNTRIES.items():
                Model.get("country.country")(code=code, name=name).save()
        case ["add", email, *settings]:
            fill_in(Model.get("party.party")(), [f"email={email}", *settings]).save()
        case ["edit", email, *settings]:
            fill_in(find(email), settings).save()
        case ["show", email]:
            print(describe(find(email)))
        case ["delete", email]:
            find(email).delete()
        case ["edit-during", email, setting, *command]:
            print(save_after(fill_in(find(email), [setting]), command))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()

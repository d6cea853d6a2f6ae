"""Sends what an ORM would, through psycopg 3. Arguments: PORT DATABASE WORKLOAD TIMES."""

import sys

import psycopg

HEAVY = "select count(*) as heavy from numbers a, numbers b where a.n + b.n > %s"
LOG = "insert into log (n) values (%s)"


def orm(connection, turn):
    with connection.transaction():
        connection.execute("select name from accounts where id = %s", [turn])
        connection.execute(f'SAVEPOINT "s1403_x{turn}"')
        connection.execute("insert into orders (account) values (%s) returning id", [turn])
        connection.execute(f'RELEASE SAVEPOINT "s1403_x{turn}"')
        ids = list(range(turn + 2))
        marks = ", ".join(["%s"] * len(ids))
        connection.execute(f"select id as listed from accounts where id in ({marks})", ids)
        connection.execute("insert into lines values " + ", ".join(["(%s)"] * len(ids)), ids)
        connection.execute("update accounts set name = %s where id = %s", ["secret", turn])
    with connection.transaction(force_rollback=True):
        connection.execute("delete from accounts where id = %s", [turn])


def pipeline(connection, turn):
    with connection.pipeline():
        connection.execute(HEAVY, [turn])
        connection.execute(LOG, [turn])


def batch(connection, _turn):
    sql = "insert into batched select count(*) from numbers where n > %s"
    with connection.transaction():
        connection.cursor().executemany(sql, [[n] for n in range(1000, 1500)])


port, database, workload, times = sys.argv[1:]
address = {"host": "127.0.0.1", "port": port, "dbname": database, "user": "postgres"}
with psycopg.connect(autocommit=True, **address) as opened:
    for number in range(int(times)):
        globals()[workload](opened, number)

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.util.Collections;
import java.util.stream.IntStream;

/** Sends what an ORM would, through pgjdbc. Arguments: PORT DATABASE WORKLOAD TIMES. */
public class Client {
    static Connection connection;

    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + arguments[0] + "/" + arguments[1];
        connection = DriverManager.getConnection(url, "postgres", "");
        connection.setAutoCommit(arguments[2].equals("pipeline"));
        for (int turn = 0; turn < Integer.parseInt(arguments[3]); turn++) {
            switch (arguments[2]) {
                case "orm" -> orm(turn);
                case "pipeline" -> pipeline(turn);
                case "batch" -> batch();
                default -> throw new IllegalArgumentException(arguments[2]);
            }
        }
        connection.close();
    }

    static void execute(String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int index = 0; index < values.length; index++) {
                statement.setObject(index + 1, values[index]);
            }
            statement.execute();
        }
    }

    static void orm(int turn) throws SQLException {
        execute("select name from accounts where id = ?", turn);
        Savepoint savepoint = connection.setSavepoint();
        execute("insert into orders (account) values (?) returning id", turn);
        connection.releaseSavepoint(savepoint);
        Object[] ids = IntStream.range(0, turn + 2).boxed().toArray();
        String marks = String.join(", ", Collections.nCopies(ids.length, "?"));
        execute("select id as listed from accounts where id in (" + marks + ")", ids);
        execute("insert into lines values " + marks.replace("?", "(?)"), ids);
        execute("update accounts set name = ? where id = ?", "secret", turn);
        connection.commit();
        execute("delete from accounts where id = ?", turn);
        connection.rollback();
    }

    /** The driver splits the string, and sends both statements before one Sync. */
    static void pipeline(int turn) throws SQLException {
        String heavy = "select count(*) as heavy from numbers a, numbers b where a.n + b.n > ?";
        execute(heavy + "; insert into log (n) values (?)", turn, turn);
    }

    static void batch() throws SQLException {
        String sql = "insert into batched select count(*) from numbers where n > ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            for (int n = 1000; n < 1500; n++) {
                statement.setInt(1, n);
                statement.addBatch();
            }
            statement.executeBatch();
        }
        connection.commit();
    }
}

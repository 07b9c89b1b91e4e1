import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.regex.Pattern;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs each line of standard input as a script, and prints the milliseconds that its last
 * statement's job ran. Planning and the start of the cluster are not in that time. One JVM runs
 * them all, so it stays warm. The arguments are settings, as KEY=VALUE. A script may change them
 * for itself with SET.
 */
public class FlinkTimer {
    private static final Pattern SET = Pattern.compile("\\s*SET '(.+)' = '(.*)'\\s*");

    public static void main(String[] settings) throws Exception {
        Configuration config = new Configuration();
        for (String setting : settings) {
            String[] parts = setting.split("=", 2);
            config.setString(parts[0], parts[1]);
        }
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = lines.readLine()) != null; ) {
            Configuration own = new Configuration(config);
            var statements = new ArrayList<String>();
            for (String statement : line.split(";")) {
                var set = SET.matcher(statement);
                if (set.matches()) own.setString(set.group(1), set.group(2));
                else statements.add(statement);
            }
            TableEnvironment tables = TableEnvironment.create(own);
            TableResult result = null;
            for (String statement : statements) result = tables.executeSql(statement);
            var job = result.getJobClient().orElseThrow().getJobExecutionResult().get();
            System.gc();
            System.out.println(job.getNetRuntime());
        }
        System.exit(0);
    }
}

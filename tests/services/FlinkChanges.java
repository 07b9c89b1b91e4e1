import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.Proxy;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HexFormat;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.factories.DeserializationFormatFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.factories.SerializationFormatFactory;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.table.types.utils.TypeConversions;

/**
 * Reads messages with one of Flink's CDC formats, and writes their changes with the same format.
 *
 * <p>Each line of input is a JSON object with a "format", its "options", the "columns", and the
 * "messages". Each line of output has the written messages in hexadecimal, with commas between.
 */
public class FlinkChanges {
    public static void main(String[] arguments) throws Exception {
        var loader = FlinkChanges.class.getClassLoader();
        // A decoder asks its context for nothing but the type of its rows.
        var context =
                (DynamicTableSource.Context)
                        Proxy.newProxyInstance(
                                loader,
                                new Class<?>[] {DynamicTableSource.Context.class},
                                (proxy, method, values) -> Types.GENERIC(RowData.class));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var request = new ObjectMapper().readTree(line);
            var columns = LogicalTypeParser.parse("ROW<" + request.get("columns").asText() + ">", loader);
            var type = TypeConversions.fromLogicalToDataType(columns);
            var options = new Configuration();
            for (var option : request.get("options").properties()) {
                options.setString(option.getKey(), option.getValue().asText());
            }
            var name = request.get("format").asText();
            var reader =
                    FactoryUtil.discoverFactory(loader, DeserializationFormatFactory.class, name)
                            .createDecodingFormat(null, options)
                            .createRuntimeDecoder(context, type);
            var writer =
                    FactoryUtil.discoverFactory(loader, SerializationFormatFactory.class, name)
                            .createEncodingFormat(null, options)
                            .createRuntimeEncoder(null, type);
            reader.open(null);
            writer.open(null);

            var changes = new ArrayList<RowData>();
            for (var message : request.get("messages")) {
                var bytes = message.asText().getBytes(StandardCharsets.UTF_8);
                reader.deserialize(bytes, new ListCollector<>(changes));
            }
            var written = changes.stream().map(it -> HexFormat.of().formatHex(writer.serialize(it)));
            System.out.println(String.join(",", written.toList()));
        }
    }
}

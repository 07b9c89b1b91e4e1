import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.StringJoiner;
import java.util.UUID;
import org.apache.paimon.CoreOptions;
import org.apache.paimon.casting.CastExecutor;
import org.apache.paimon.casting.CastExecutors;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalArray;
import org.apache.paimon.data.InternalMap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.serializer.InternalRowSerializer;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.Path;
import org.apache.paimon.index.HashBucketAssigner;
import org.apache.paimon.operation.LocalOrphanFilesClean;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.sink.RowPartitionKeyExtractor;
import org.apache.paimon.table.sink.TableCommitImpl;
import org.apache.paimon.table.sink.TableWriteImpl;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.types.ArrayType;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.MapType;
import org.apache.paimon.types.RowKind;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.InternalRowUtils;

/**
 * Java Paimon, for the tests. Each line of standard input is a warehouse, a command, a table and
 * arguments, between tabs. The answer is some lines, and then an empty one. A row is given as its
 * kind and its values, such as "-U,7,null,Oslo".
 */
public class JavaPaimon {
  /** The streaming writers that are running, by the folders of their tables. */
  static final Map<Path, Writer> STREAMS = new HashMap<>();

  /** The streaming reads that have begun, by the folders of their tables. */
  static final Map<Path, StreamTableScan> SCANS = new HashMap<>();

  public static void main(String[] unused) throws Exception {
    var lines = new Scanner(System.in, "UTF-8");
    while (lines.hasNextLine()) {
      String[] words = lines.nextLine().split("\t");
      try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(new Path(words[0])))) {
        run(catalog, words[1], words[2], List.of(words).subList(3, words.length));
      } catch (Exception failure) {
        failure.printStackTrace();
        System.out.println("failed: " + failure.toString().replace('\n', ' '));
      }
      System.out.println();
      System.out.flush();
    }
  }

  static void run(Catalog catalog, String command, String name, List<String> arguments)
      throws Exception {
    if (command.equals("read")) {
      var any = catalog.getTable(Identifier.fromString(name));
      print(any, any.newReadBuilder());
      return;
    }
    var table = open(catalog, name);
    switch (command) {
      case "find" -> {
        var equal = new PredicateBuilder(table.rowType()).equal(0, Integer.valueOf(arguments.get(0)));
        print(table, table.newReadBuilder().withFilter(equal));
      }
      case "changes" -> {
        var changes = table.copy(Map.of("incremental-between", arguments.get(0)));
        print(changes, changes.newReadBuilder());
      }
      case "watermark" -> System.out.println(table.latestSnapshot().get().watermark());
      case "imitate" -> {
        var schema = table.schema();
        var options = new HashMap<>(schema.options());
        options.remove("path");
        arguments.stream().skip(1).map(it -> it.split("=", 2)).forEach(it -> options.put(it[0], it[1]));
        var twin =
            new Schema(schema.fields(), schema.partitionKeys(), schema.primaryKeys(), options, null);
        catalog.createTable(Identifier.fromString(arguments.get(0)), twin, false);
      }
      case "insert" -> write(table, open(catalog, arguments.get(0)), RowKind.INSERT);
      case "delete" -> write(table, open(catalog, arguments.get(0)), RowKind.DELETE);
      case "write" -> new Writer(table).write(parse(table, arguments), true);
      case "stream" ->
          STREAMS
              .computeIfAbsent(table.location(), folder -> new Writer(table))
              .write(parse(table, arguments), false);
      case "end" -> STREAMS.remove(table.location()).write(parse(table, arguments), true);
      case "default" -> {
        var change = SchemaChange.updateColumnDefaultValue(arguments.get(0).split("/"), arguments.get(1));
        catalog.alterTable(Identifier.fromString(name), change, false);
      }
      // The first argument is a table, and each other one is COLUMN=COLUMN_OF_THAT_TABLE.
      case "retype" -> {
        var types = open(catalog, arguments.get(0)).rowType();
        var changes = new ArrayList<SchemaChange>();
        for (String argument : arguments.subList(1, arguments.size())) {
          String[] names = argument.split("=");
          var type = types.getField(names[1]).type();
          changes.add(SchemaChange.updateColumnType(names[0].split("/"), type, true));
        }
        catalog.alterTable(Identifier.fromString(name), changes, false);
      }
      case "options" -> CoreOptions.getOptions().forEach(it -> System.out.println(it.key()));
      case "compact" -> {
        var writes = table.copy(Map.of("write-only", "false")).newBatchWriteBuilder();
        try (var writer = writes.newWrite(); var commit = writes.newCommit()) {
          writer.withIOManager(IOManager.create(System.getProperty("java.io.tmpdir")));
          for (var bucket : table.newSnapshotReader().bucketEntries()) {
            writer.compact(bucket.partition(), bucket.bucket(), true);
          }
          commit.commit(writer.prepareCommit());
        }
      }
      // The first call gives all rows, and each later one the changes since, numbered in their order.
      case "changelog" -> {
        var reads = table.newReadBuilder();
        var scan = SCANS.computeIfAbsent(table.location(), folder -> reads.newStreamScan());
        var lines = new ArrayList<String>();
        for (var plan = scan.plan(); !plan.splits().isEmpty(); plan = scan.plan()) {
          reads.newRead().createReader(plan).forEachRemaining(
              row -> lines.add(row.getRowKind().shortString() + " " + text(row, table.rowType())));
        }
        for (int at = 0; at < lines.size(); at++) {
          System.out.printf("%08d %s%n", at, lines.get(at));
        }
      }
      case "set" -> {
        var change = SchemaChange.setOption(arguments.get(0), arguments.get(1));
        catalog.alterTable(Identifier.fromString(name), change, false);
      }
      case "tag" -> table.createTag(arguments.get(0));
      case "expire" -> {
        var one = ExpireConfig.builder().snapshotRetainMin(1).snapshotRetainMax(1).build();
        System.out.println(table.newExpireSnapshots().config(one).expire());
      }
      case "orphans" -> {
        var clean = new LocalOrphanFilesClean(table, System.currentTimeMillis(), true).clean();
        System.out.println(clean.getDeletedFileCount());
      }
      default -> throw new IllegalArgumentException(command);
    }
  }

  static FileStoreTable open(Catalog catalog, String name) throws Exception {
    return (FileStoreTable) catalog.getTable(Identifier.fromString(name));
  }

  static List<InternalRow> rows(Table table, ReadBuilder reads) throws Exception {
    var rows = new ArrayList<InternalRow>();
    var copier = new InternalRowSerializer(table.rowType());
    var reader = reads.newRead().executeFilter().createReader(reads.newScan().plan());
    reader.forEachRemaining(row -> rows.add(copier.copy(row)));
    return rows;
  }

  static void write(FileStoreTable table, FileStoreTable source, RowKind kind) throws Exception {
    var rows = rows(source, source.newReadBuilder());
    rows.forEach(row -> row.setRowKind(kind));
    new Writer(table).write(rows, true);
  }

  @SuppressWarnings("unchecked")
  static List<InternalRow> parse(Table table, List<String> lines) {
    var rows = new ArrayList<InternalRow>();
    for (String line : lines) {
      String[] words = line.split(",");
      var row = new GenericRow(RowKind.fromShortString(words[0]), words.length - 1);
      for (int at = 0; at < row.getFieldCount(); at++) {
        var type = table.rowType().getTypeAt(at);
        var cast = (CastExecutor<Object, Object>) CastExecutors.resolve(DataTypes.STRING(), type);
        String word = words[at + 1];
        row.setField(at, word.equals("null") ? null : cast.cast(BinaryString.fromString(word)));
      }
      rows.add(row);
    }
    return rows;
  }

  /** Writes, picks dynamic buckets and numbers its commits as Flink's sink does. */
  static class Writer {
    final FileStoreTable table;
    final HashBucketAssigner buckets;
    final TableWriteImpl<?> writer;
    final TableCommitImpl commit;
    long checkpoint;

    Writer(FileStoreTable table) {
      this.table = table;
      String user = UUID.randomUUID().toString();
      buckets =
          new HashBucketAssigner(
              table.snapshotManager(), user, table.store().newIndexFileHandler(),
              1, 1, 0, table.coreOptions().dynamicBucketTargetRowNum(), -1);
      writer = table.newWrite(user).withIOManager(IOManager.create(System.getProperty("java.io.tmpdir")));
      commit = table.newCommit(user);
    }

    /** A batch writer's only commit is its last. */
    void write(List<InternalRow> rows, boolean isLast) throws Exception {
      var keys = new RowPartitionKeyExtractor(table.schema());
      for (InternalRow row : rows) {
        if (table.bucketMode() == BucketMode.HASH_DYNAMIC) {
          int hash = keys.trimmedPrimaryKey(row).hashCode();
          writer.write(row, buckets.assign(keys.partition(row), hash));
        } else {
          writer.write(row);
        }
      }
      long number = isLast ? Long.MAX_VALUE : ++checkpoint;
      commit.commit(number, writer.prepareCommit(true, number));
      if (isLast) {
        writer.close();
        commit.close();
      }
    }
  }

  static void print(Table table, ReadBuilder reads) throws Exception {
    rows(table, reads).forEach(row -> System.out.println(text(row, table.rowType())));
  }

  static String text(Object value, DataType type) {
    var parts = new StringJoiner(" ", "(", ")");
    if (value instanceof InternalRow row) {
      var types = ((RowType) type).getFieldTypes();
      for (int at = 0; at < types.size(); at++) {
        parts.add(text(InternalRowUtils.get(row, at, types.get(at)), types.get(at)));
      }
    } else if (value instanceof InternalArray array) {
      var of = ((ArrayType) type).getElementType();
      for (int at = 0; at < array.size(); at++) {
        parts.add(text(InternalRowUtils.get(array, at, of), of));
      }
    } else if (value instanceof InternalMap map) {
      parts.add(text(map.keyArray(), new ArrayType(((MapType) type).getKeyType())));
      parts.add(text(map.valueArray(), new ArrayType(((MapType) type).getValueType())));
    } else {
      return value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : String.valueOf(value);
    }
    return parts.toString();
  }
}

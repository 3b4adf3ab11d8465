import java.io.BufferedReader;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.TimeZone;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;
import org.quartz.impl.calendar.CronCalendar;
import org.quartz.impl.matchers.GroupMatcher;
import org.quartz.listeners.JobListenerSupport;

/**
 * One Quartz node, driven by lib.py. It reads "verb TAB key=value TAB ..." lines and answers each with
 * "ok ..." or "error ...". Every handler that starts prints "run JOB SCHEDULED_MILLIS RUN NOW_MILLIS", and
 * the same with "success" or "failure" when it ends.
 */
public class App {
    static final String URL = System.getenv("JDBC_URL");
    static final String USER = System.getenv("JDBC_USER");
    static final String PASSWORD = System.getenv("JDBC_PASSWORD");
    static final boolean POSTGRES = URL.startsWith("jdbc:postgresql:");
    static Scheduler scheduler;
    static Connection plain;

    /** Works for as many milliseconds as its job data says. */
    public static class Plain implements Job {
        public void execute(JobExecutionContext run) throws JobExecutionException {
            JobDataMap data = run.getMergedJobDataMap();
            say("run", run);
            try {
                Thread.sleep(Long.parseLong(data.getString("millis")));
            } catch (InterruptedException stopped) {
                Thread.currentThread().interrupt();
            }
            say(data.containsKey("throws") ? "failure" : "success", run);
            if (data.containsKey("throws")) {
                JobExecutionException failure = new JobExecutionException("the job failed");
                failure.setUnscheduleAllTriggers(data.getString("throws").equals("unschedule"));
                throw failure;
            }
        }
    }

    static void say(String word, JobExecutionContext run) {
        String job = run.getJobDetail().getKey().getName();
        long due = run.getScheduledFireTime().getTime();
        String id = ProcessHandle.current().pid() + "-" + run.getFireInstanceId();
        System.out.println(word + "\t" + job + "\t" + due + "\t" + id + "\t" + System.currentTimeMillis());
    }

    @DisallowConcurrentExecution
    public static class Serial extends Plain {}

    /** The class that some releases of the application do not have. */
    public static class Extra extends Plain {}

    public static class Unbuildable extends Plain {
        public Unbuildable() {
            throw new IllegalStateException("a dependency is missing");
        }
    }

    /** An object in a job's data. Its serialized form differs with $RELEASE. */
    static class Recipient implements java.io.Serializable {
        private static final long serialVersionUID = Long.parseLong(System.getenv().getOrDefault("RELEASE", "1"));
    }

    static class FailingListener extends JobListenerSupport {
        public String getName() {
            return "failing";
        }

        public void jobWasExecuted(JobExecutionContext run, JobExecutionException failure) {
            throw new IllegalStateException("the listener failed");
        }
    }

    public static void main(String[] unused) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Map<String, String> args = new HashMap<>();
            for (int i = 1; i < words.length; i++) {
                String[] pair = words[i].split("=", 2);
                args.put(pair[0], pair[1]);
            }
            try {
                System.out.println("ok\t" + obey(words[0], args));
            } catch (Exception failure) {
                System.out.println("error\t" + failure.toString().replace('\n', ' '));
            }
        }
        Runtime.getRuntime().halt(0);
    }

    static String obey(String verb, Map<String, String> args) throws Exception {
        switch (verb) {
            case "sql" -> { return sql(args.get("text")); }
            case "tables" -> createTables(args.get("prefix"));
            case "open" -> open(args);
            case "job" -> addJob(args);
            case "trigger" -> addTrigger(args);
            case "calendar" -> scheduler.addCalendar(
                args.get("name"), new CronCalendar(null, args.get("excludes"), TimeZone.getTimeZone("UTC")), true, true);
            case "unschedule" -> scheduler.unscheduleJob(new TriggerKey(args.get("name"), args.get("group")));
            case "rebuild" -> {
                TriggerKey key = new TriggerKey(args.get("name"), args.get("group"));
                scheduler.rescheduleJob(key, scheduler.getTrigger(key).getTriggerBuilder().build());
            }
            case "run_now" -> scheduler.triggerJob(new JobKey(args.get("job")));
            case "pause_job" -> scheduler.pauseJob(new JobKey(args.get("job")));
            case "pause_group" -> scheduler.pauseTriggers(GroupMatcher.triggerGroupEquals(args.get("group")));
            case "reset" -> scheduler.resetTriggerFromErrorState(new TriggerKey(args.get("name"), args.get("group")));
            case "resume_group" -> scheduler.resumeTriggers(GroupMatcher.triggerGroupEquals(args.get("group")));
            case "pause_all" -> scheduler.pauseAll();
            case "resume_all" -> scheduler.resumeAll();
            case "failing_listener" -> scheduler.getListenerManager().addJobListener(new FailingListener());
            case "listener" -> scheduler.getListenerManager().addJobListener((JobListener) new java.net.URLClassLoader(
                new java.net.URL[] {new java.io.File(args.get("folder")).toURI().toURL()})
                .loadClass(args.get("name")).getConstructor().newInstance());
            case "start" -> scheduler.start();
            case "standby" -> scheduler.standby();
            case "shutdown" -> scheduler.shutdown(true);
            default -> throw new IllegalArgumentException(verb);
        }
        return "";
    }

    static void open(Map<String, String> args) throws Exception {
        String store = "org.quartz.impl.jdbcjobstore.";
        Map<String, String> settings = new HashMap<>(args);
        settings.put("scheduler.skipUpdateCheck", "true");
        settings.put("jobStore.class", store + "JobStoreTX");
        settings.put("jobStore.driverDelegateClass", store + (POSTGRES ? "PostgreSQLDelegate" : "StdJDBCDelegate"));
        settings.put("jobStore.dataSource", "main");
        settings.put("dataSource.main.provider", "hikaricp");
        settings.put("dataSource.main.driver", POSTGRES ? "org.postgresql.Driver" : "org.mariadb.jdbc.Driver");
        settings.put("dataSource.main.URL", URL);
        settings.put("dataSource.main.user", USER);
        settings.put("dataSource.main.password", PASSWORD);
        settings.put("dataSource.main.maxConnections", "5");
        Properties properties = new Properties();
        settings.forEach((key, value) -> properties.put("org.quartz." + key, value));
        scheduler = new StdSchedulerFactory(properties).getScheduler();
    }

    static void addJob(Map<String, String> args) throws Exception {
        JobBuilder job = JobBuilder.newJob(Class.forName("App$" + args.get("type")).asSubclass(Job.class))
            .withIdentity(args.get("name"))
            .storeDurably()
            .requestRecovery(args.containsKey("recover"))
            .usingJobData("millis", args.get("millis"));
        if (args.containsKey("throws")) job.usingJobData("throws", args.get("throws"));
        if (args.containsKey("object")) job.usingJobData(new JobDataMap(Map.of("recipient", new Recipient())));
        scheduler.addJob(job.build(), true);
    }

    static void addTrigger(Map<String, String> args) throws Exception {
        String misfire = args.getOrDefault("misfire", "smart");
        TriggerBuilder<Trigger> trigger = TriggerBuilder.newTrigger()
            .withIdentity(args.get("name"), args.get("group"))
            .forJob(args.get("job"))
            .modifiedByCalendar(args.get("calendar"));
        if (args.containsKey("throws")) trigger.usingJobData("throws", args.get("throws"));
        if (args.containsKey("start")) trigger.startAt(new Date(Long.parseLong(args.get("start"))));
        if (args.containsKey("end")) trigger.endAt(new Date(Long.parseLong(args.get("end"))));
        if (args.containsKey("cron")) {
            CronScheduleBuilder cron = CronScheduleBuilder.cronSchedule(args.get("cron"))
                .inTimeZone(TimeZone.getTimeZone(args.getOrDefault("zone", "UTC")));
            if (misfire.equals("skip")) cron.withMisfireHandlingInstructionDoNothing();
            if (misfire.equals("ignore")) cron.withMisfireHandlingInstructionIgnoreMisfires();
            trigger.withSchedule(cron);
        } else if (args.containsKey("every")) {
            SimpleScheduleBuilder simple = SimpleScheduleBuilder.simpleSchedule()
                .withIntervalInMilliseconds(Long.parseLong(args.get("every")))
                .repeatForever();
            if (misfire.equals("ignore")) simple.withMisfireHandlingInstructionIgnoreMisfires();
            trigger.withSchedule(simple);
        } else if (args.containsKey("months")) {
            trigger.withSchedule(CalendarIntervalScheduleBuilder.calendarIntervalSchedule()
                .withIntervalInMonths(Integer.parseInt(args.get("months"))));
        } else if (args.containsKey("office_minutes")) {
            trigger.withSchedule(DailyTimeIntervalScheduleBuilder.dailyTimeIntervalSchedule()
                .onMondayThroughFriday()
                .startingDailyAt(TimeOfDay.hourAndMinuteOfDay(9, 0))
                .endingDailyAt(TimeOfDay.hourAndMinuteOfDay(17, 0))
                .withIntervalInMinutes(Integer.parseInt(args.get("office_minutes"))));
        }
        scheduler.scheduleJob(trigger.build());
    }

    /** Runs the script that ships inside the Quartz jar, without its comments and DROP statements. */
    static void createTables(String prefix) throws Exception {
        String file = "impl/jdbcjobstore/" + (POSTGRES ? "tables_postgres.sql" : "tables_mysql_innodb.sql");
        try (InputStream stream = Scheduler.class.getResourceAsStream(file)) {
            String script = new String(stream.readAllBytes(), StandardCharsets.UTF_8).replaceAll("(?m)^\\s*(--|#).*$", "");
            for (String statement : script.replace("QRTZ_", prefix).split(";")) {
                if (statement.strip().toUpperCase().startsWith("CREATE")) sql(statement);
            }
        }
    }

    /** The first column of each row, joined by tabs, or the number of rows changed. */
    static String sql(String text) throws Exception {
        if (plain == null) plain = DriverManager.getConnection(URL, USER, PASSWORD);
        try (Statement statement = plain.createStatement()) {
            if (!statement.execute(text)) return String.valueOf(statement.getUpdateCount());
            List<String> values = new ArrayList<>();
            for (ResultSet rows = statement.getResultSet(); rows.next(); ) values.add(rows.getString(1));
            return String.join("\t", values);
        }
    }
}
